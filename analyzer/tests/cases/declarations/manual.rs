//! A type that lists its own members lists each field twice.

mod complete {
    #[derive(Shardable)]
    #[shard(manual)]
    struct Rows {
        keys: small::Vec<Tensor>,
        values: Tensor,
        count: usize,
    }

    impl Members for Rows {
        fn members(&self) -> impl Iterator {
            self.keys.iter().chain([&self.values])
        }
        fn members_mut(&mut self) -> impl Iterator {
            self.keys.iter_mut().chain([&mut self.values])
        }
    }
}

mod one_left_out {
    #[derive(Shardable)]
    #[shard(manual)]
    struct Rows {
        keys: small::Vec<Tensor>,
        values: Tensor, // error: [skipped_tensors]
        count: usize,
    }

    impl Members for Rows {
        fn members(&self) -> impl Iterator {
            self.keys.iter().chain([&self.values])
        }
        fn members_mut(&mut self) -> impl Iterator {
            self.keys.iter_mut()
        }
    }
}
