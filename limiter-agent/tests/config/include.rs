//! `include`.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use crate::{Folder, RULE, assert_mentions};

const MAIN: &str = "include = 'conf.d/*.toml'\n";

fn rule(name: &str) -> String {
    RULE.replace("api", name)
}

#[test]
fn included_files_give_what_one_file_would() {
    let folder = Folder::new();
    folder.write(
        "conf.d/b.toml",
        format!("deny = '@b.txt'\n[groups]\nus = '10.0.0.2'\n{}", rule("b")),
    );
    folder.write("conf.d/b.txt", "192.0.2.2");
    let saved_on_windows =
        format!("\u{feff}reply_rate = 5\n{}from = 'us'\n", rule("a")).replace('\n', "\r\n");
    folder.write("conf.d/a.toml", saved_on_windows);
    folder.write("conf.d/off.toml", "# Nothing for now.");
    folder.write("conf.d/.a.toml", "an editor's copy");
    let start = "deny = '192.0.2.1'\n[groups]\nus = '10.0.0.1'\n";
    let whole = format!(
        "reply_rate = 5\ndeny = '192.0.2.1, 192.0.2.2'\n[groups]\nus = '10.0.0.1, 10.0.0.2'\n{}{}from = 'us'\n{}",
        rule("main"),
        rule("a"),
        rule("b")
    );
    let expected = folder.check(whole).unwrap();
    for include in [MAIN, "include = ['conf.d/a.toml', '*/*.toml', '*.toml', 'none/*']\n"] {
        assert_eq!(folder.check(format!("{include}{start}{}", rule("main"))).unwrap(), expected);
    }
}

#[test]
fn a_mistake_names_its_file_and_line() {
    for (part, phrases) in [
        ("\nmax_keys = 2048", ["conf.d/a.toml:2: max_keys", "limiter.toml:2"]),
        (RULE, ["conf.d/a.toml:2: name", "limiter.toml:4"]),
        ("[[rule]]\nport = 1\nrate = 'x'", ["conf.d/a.toml:3: rate", "\"x\""]),
        ("include = 'more.toml'", ["conf.d/a.toml:1: include", "cannot include"]),
        ("\n\n[[rule", ["conf.d/a.toml:3: ", "not TOML"]),
    ] {
        let folder = Folder::new();
        folder.write("conf.d/a.toml", part);
        assert_mentions(
            &folder.check(format!("{MAIN}max_keys = 1024\n{RULE}")).unwrap_err(),
            &phrases,
        );
    }
}

#[test]
fn a_folder_a_bad_pattern_and_too_many_files_are_refused() {
    let folder = Folder::new();
    for number in 0..300 {
        folder.write(&format!("conf.d/{number}.toml"), "");
    }
    for (pattern, cause) in
        [("conf.d", "Is a directory"), ("[a", "not a pattern"), ("conf.d/*", "256 files")]
    {
        assert_mentions(
            &folder.check(format!("include = '{pattern}'")).unwrap_err(),
            &["limiter.toml:1: include", cause],
        );
    }
}

#[test]
fn no_file_is_left_out_in_silence() {
    let folder = Folder::new();
    let part = folder.write("conf.d/a.toml", rule("first"));
    fs::write(part.with_file_name(OsStr::from_bytes(b"caf\xe9.toml")), rule("second")).unwrap();
    folder.write("empty.toml", "");
    let said = folder.check("include = 'conf.d/*.toml, typo.toml, empty.toml'").unwrap();
    assert_mentions(
        &said,
        &["first", "second", "there is no file \"typo.toml\"", "empty.toml is empty"],
    );
    for pattern in ["*.{toml,conf}", "conf.d\\*.toml", "**/*.toml"] {
        assert_mentions(
            &folder.check(format!("include = '{pattern}'")).unwrap_err(),
            &["not a pattern"],
        );
    }
}
