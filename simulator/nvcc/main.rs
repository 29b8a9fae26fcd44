//! Stands in for `nvcc`. It compiles nothing: for a `.cu` file it writes PTX that holds only the
//! signatures of the kernels, from which the driver learns which arguments are pointers.

mod preprocess;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use preprocess::{Source, arguments};

const VERSION: &str = "nvcc: a stand-in for virtual GPUs\n\n\n\
                       Cuda compilation tools, release 12.8, V12.8.0";

fn main() -> io::Result<()> {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    let value = |flag: &str| {
        let position = args.iter().position(|arg| arg == flag)?;
        args.get(position + 1).map(PathBuf::from)
    };

    if has("--version") {
        println!("{VERSION}");
    } else if has("--list-gpu-code") {
        println!("sm_80");
    } else if has("--list-gpu-arch") {
        println!("compute_80");
    } else if has("--ptx") || has("-ptx") {
        let is_source = |path: &&Path| path.extension().is_some_and(|end| end == "cu");
        for input in args.iter().map(Path::new).filter(is_source) {
            let folder = value("--output-directory").unwrap_or_default();
            let named = folder.join(input.file_name().unwrap_or_default());
            let output = value("-o").unwrap_or(named.with_extension("ptx"));
            // Build scripts inherit this. Only candle's own kernels may be run by their names.
            let package = env::var("CARGO_PKG_NAME").unwrap_or_default();
            let ptx = signatures(&Source::read(input)?);
            fs::write(output, format!("// package {package}\n{ptx}"))?;
        }
    } else if let Some(output) = value("-o") {
        let is_archive = has("--lib") || has("-lib");
        fs::write(output, if is_archive { "!<arch>\n" } else { "" })?;
    } else {
        return Err(io::Error::other("the stand-in nvcc cannot do this"));
    }
    Ok(())
}

/// One `.entry` for each kernel. `// partial` warns the driver that some may be missing.
fn signatures(source: &Source) -> String {
    let mut ptx = String::from("// Signatures for virtual GPUs. These kernels have no code.\n");
    let mut is_partial = source.lacks_includes;
    for declaration in source.tokens.split(|token| token == "__global__").skip(1) {
        match entry(declaration) {
            Some(entry) => ptx += &entry,
            None => is_partial = true,
        }
    }
    if is_partial {
        ptx += "// partial\n";
    }
    ptx
}

fn entry(mut tokens: &[String]) -> Option<String> {
    loop {
        let open = tokens.iter().position(|token| token == "(")?;
        let name = tokens[..open].last()?;
        let (parameters, length) = arguments(&tokens[open..])?;
        tokens = &tokens[open + length..];
        // `__launch_bounds__(…)` and its like come before the name.
        if name.starts_with("__") {
            continue;
        }
        let parameters: Vec<_> = parameters
            .into_iter()
            .filter(|tokens| !tokens.is_empty() && *tokens != ["void"])
            .map(parameter)
            .collect();
        return (tokens.first()? == "{" || tokens.first()? == ";")
            .then(|| format!(".entry {name}({})\n", parameters.join(", ")));
    }
}

fn parameter(tokens: &[String]) -> &'static str {
    match tokens.iter().position(|token| token == "*") {
        Some(star) if tokens[..star].iter().any(|token| token == "const") => ".param .u64 read",
        Some(_) => ".param .u64 written",
        None => ".param .b8 value",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(text: &str) -> Vec<String> {
        let source = Source::parse(text, Path::new(""));
        signatures(&source)
            .lines()
            .skip(1)
            .map(str::to_owned)
            .collect()
    }

    #[test]
    fn finds_kernels_behind_nested_macros_and_pasted_names() {
        let text = "#define ONE(T, NAME) extern \"C\" __global__ void NAME( \\\n\
                      const T *x, /* a, b */ T *const y, const size_t n) { f(x, y); }\n\
                    #define BOTH(T, S) ONE(T, up_##S) ONE(T, down_ ## S)\n\
                    BOTH(float, f32) // ONE(int, commented)\n";
        let tail = "(.param .u64 read, .param .u64 written, .param .b8 value)";
        let expected = [
            format!(".entry up_f32{tail}"),
            format!(".entry down_f32{tail}"),
        ];
        assert_eq!(entries(text), expected);
    }

    #[test]
    fn skips_attributes_and_survives_recursive_macros() {
        let text = "#define N N\n__global__ void __launch_bounds__(N, 1) idle(void) {}";
        assert_eq!(entries(text), [".entry idle()"]);
    }

    #[test]
    fn admits_what_it_could_not_read() {
        assert_eq!(
            entries("#include \"absent.cuh\"\nKERNELS(f32)"),
            ["// partial"]
        );
        assert_eq!(
            entries("__global__ void NAME(f32)(float *x) {}"),
            ["// partial"]
        );
    }
}
