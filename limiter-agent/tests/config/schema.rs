//! `limiter-agent schema`, under a validator.

use std::process::Command;

use boon::{Compiler, Schemas};
use serde_json::Value;

use crate::{Folder, RULE};

/// Tells whether a configuration passes the schema.
fn validator() -> impl Fn(&str) -> Result<(), String> {
    let output = Command::new(env!("CARGO_BIN_EXE_limiter-agent")).arg("schema").output().unwrap();
    assert!(output.status.success());
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource("schema.json", serde_json::from_slice(&output.stdout).unwrap()).unwrap();
    let schema = compiler.compile("schema.json", &mut schemas).unwrap();
    move |text| {
        let config: Value = toml::from_str(text).unwrap();
        schemas.validate(&config, schema).map_err(|error| format!("{error:#}"))
    }
}

#[test]
fn every_example_passes() {
    let (validate, root) = (validator(), concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    for pattern in ["examples/*.toml", "packaging/*.toml"] {
        let files = Vec::from_iter(glob::glob(&format!("{root}/{pattern}")).unwrap().flatten());
        assert!(!files.is_empty(), "{pattern}");
        for file in files {
            assert_eq!(validate(&std::fs::read_to_string(&file).unwrap()), Ok(()), "{file:?}");
        }
    }
}

#[test]
fn the_schema_agrees_with_check() {
    let validate = validator();
    for (top, in_rule, is_right) in [
        ("include = 'none/*.toml'\nmetrics = false", "algorithm = 'Fixed_Window'", true),
        ("iface = ['a', 'b']\n[groups]\nus = ['::1']", "dry_run = 'yes'", true),
        ("", "unit = 'requests'\nkey = 'header:X-Real-IP'\nfrom = '::1'", true),
        ("", "brust = 5", false),
        ("", "burst = [1, 2]", false),
        ("", "action = 'explode'", false),
        ("", "dry_run = 'maybe'", false),
        ("mode = 5", "", false),
        ("port = 80", "", false),
    ] {
        let config = format!("{top}\n{RULE}{in_rule}");
        assert_eq!(
            [validate(&config).is_ok(), Folder::new().check(&config).is_ok()],
            [is_right; 2],
            "{config}"
        );
    }
}
