//! Modules that cannot be read are reported, unless that is allowed.

mod in_an_unknown_macro {
    other::modules! { mod net; } // error: [unanalysed_code]
}

mod generated {
    include!(concat!(env!("OUT_DIR"), "/net.rs")); // error: [unanalysed_code]
}

mod absent {
    include!("absent.rs"); // error: [unanalysed_code]
}

mod allowed {
    #[cfg_attr(any(), shard(allow(unanalysed_code)))]
    other::modules! { mod net; }
}
