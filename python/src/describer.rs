//! The part of the Python package that describes a model, for a program that runs where the package is not installed.

macro_rules! files {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../shard_lint/", $name)))),*]
    };
}

/// The name and the text of `_describe.py`, and of each file that it imports.
pub const FILES: &[(&str, &str)] = files![
    "_describe.py",
    "_errors.py",
    "_files.py",
    "_order.py",
    "_quantization.py",
    "_skeleton.py",
    "_tensors.py",
    "_units.py"
];

#[cfg(test)]
mod tests {
    use super::FILES;

    #[test]
    fn every_file_that_is_imported_is_listed() {
        let lines = FILES.iter().flat_map(|(_, text)| text.lines());
        let imports = lines.filter_map(|line| line.trim().strip_prefix("from .")?.split_once(' '));
        let mut count = 0;
        for (module, _) in imports {
            let file = format!("{module}.py");
            assert!(FILES.iter().any(|(name, _)| *name == file), "{file}");
            count += 1;
        }
        assert!(count >= FILES.len() - 1);
    }
}
