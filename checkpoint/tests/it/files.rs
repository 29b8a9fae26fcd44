//! Text in, files out.

use shardable_checkpoint::{read_json, write_atomic};

use crate::*;

#[test]
fn the_non_finite_numbers_that_python_writes_are_read_as_null() {
    let dir = folder(&[(
        "c.json",
        br#"{"a": [0, -Infinity, NaN], "b": "\"NaN\\"}"#.into(),
    )]);
    let read = read_json(&dir.path().join("c.json")).unwrap();
    assert_eq!(read, json!({"a": [0, null, null], "b": "\"NaN\\"}));
}

#[test]
fn bad_json_is_refused_with_its_place() {
    for (text, cause) in [
        ("{\"a\": NaN,\n}", "trailing comma at line 2 column 1"),
        ("{} {}", "trailing characters at line 1 column 4"),
        (&"[NaN,".repeat(100_000), "recursion limit exceeded"),
    ] {
        let dir = folder(&[("c.json", text.into())]);
        let error = read_json(&dir.path().join("c.json")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_write_creates_folders_and_leaves_nothing_else_behind() {
    let dir = folder(&[]);
    let path = dir.path().join("new/plan.json");
    write_atomic(&path, "one").unwrap();
    write_atomic(&path, "two").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "two");
    assert_eq!(fs::read_dir(dir.path().join("new")).unwrap().count(), 1);
    let error = write_atomic(&path.join("below"), "three").unwrap_err();
    assert!(error.to_string().contains("cannot be written"));
}

#[cfg(unix)]
#[test]
fn a_write_keeps_a_link_and_the_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let dir = folder(&[("real", b"old".into())]);
    let (real, link) = (dir.path().join("real"), dir.path().join("link"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real", &link).unwrap();
    write_atomic(&link, "new").unwrap();
    assert_eq!(fs::read_to_string(&real).unwrap(), "new");
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}
