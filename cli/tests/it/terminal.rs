//! What holds for the output of every subcommand.

use std::process::{Command, Stdio};

use crate::sandbox::{CANDLE, MODEL, Sandbox, assert_has};

/// A checkpoint with one tensor, whose header has this type and which holds one `f32`.
fn checkpoint(name: &str, dtype: &str) -> Vec<u8> {
    let entry = serde_json::json!({"dtype": dtype, "shape": [1], "data_offsets": [0, 4]});
    let header = serde_json::json!({ name: entry }).to_string();
    let length = (header.len() as u64).to_le_bytes();
    [&length[..], header.as_bytes(), &[0; 4]].concat()
}

fn app() -> Sandbox {
    let app = Sandbox::new(CANDLE);
    app.write("src/lib.rs", MODEL);
    std::fs::write(app.path("model.safetensors"), checkpoint("w", "F32")).unwrap();
    app
}

fn command(app: &Sandbox, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    command
        .args(arguments.split(' '))
        .current_dir(app.path(""))
        .env("CARGO_HOME", app.path("../home"));
    command
}

/// A pipe whose reader has gone.
fn closed() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let app = app();
    for (arguments, code) in [
        ("infer", 0),
        ("infer --format json", 0),
        ("explain --all", 0),
        ("plan model.safetensors --gpus 1GiB", 0),
        ("--help", 0),
        ("--diff", 1),
        ("infer absent.rs", 2),
        ("plan --check", 2),
        ("adopt absent", 2),
        ("--absent", 2),
        ("--fix --allow-dirty", 0),
    ] {
        let mut command = command(&app, arguments);
        let status = command.stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{arguments}");
    }
    assert_has(&app.read("src/lib.rs"), &["#[shard(split)]"]);
}

#[test]
fn control_characters_in_the_names_of_an_error_are_escaped() {
    const NAME: &str = "a\u{1b}[2J\r\n\u{9b}b";
    let app = app();
    std::fs::write(app.path("odd.safetensors"), checkpoint(NAME, "F64")).unwrap();
    for arguments in [
        format!("{NAME}.rs"),
        format!("infer {NAME}.rs"),
        format!("infer --type {NAME}"),
        format!("--package {NAME}"),
        format!("--{NAME}"),
        format!("explain {NAME}"),
        format!("adopt {NAME}"),
        format!("plan {NAME} --gpus 1GiB"),
        format!("plan model.safetensors --gpus {NAME}"),
        "plan odd.safetensors --gpus 1GiB".into(),
    ] {
        let output = command(&app, &arguments).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{text}");
        assert_has(&text, &[r"a\u{1b}[2J\r\n\u{9b}b"]);
        assert!(
            !text.contains(|letter: char| letter.is_control() && letter != '\n'),
            "{text:?}"
        );
    }
}

#[test]
fn an_error_of_cargo_keeps_its_lines_and_loses_its_colours() {
    let app = app();
    app.write("Cargo.toml", "[package\n");
    let mut command = command(&app, "adopt zoo");
    let output = command.env("CARGO_TERM_COLOR", "always").output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_has(&text, &["\n1 | [package\n"]);
    assert!(!text.contains(['\\', '\u{1b}']), "{text}");
}
