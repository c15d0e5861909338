//! The configurations in the guides. `kernel::rules` sends traffic through each example.

use std::fs;

use crate::check;

#[test]
fn each_guide_gives_whole_examples_that_pass_check() {
    let files = |pattern| {
        glob::glob(&format!("{}/../{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap().flatten()
    };
    assert_eq!(files("docs/guides/*.md").count(), 6);
    for guide in files("docs/guides/*.md") {
        let text = fs::read_to_string(&guide).unwrap();
        let blocks: Vec<_> =
            text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!blocks.is_empty(), "{guide:?}");
        for block in blocks {
            let example =
                files("examples/*.toml").find(|file| fs::read_to_string(file).unwrap() == block);
            let example =
                example.unwrap_or_else(|| panic!("{guide:?} has no example's text:\n{block}"));
            let [real, dry] = [&[][..], &["--dry-run"]].map(|more| {
                check(&[&["--config", example.to_str().unwrap()], more].concat()).unwrap()
            });
            assert!(dry.matches("warning").count() <= real.matches("warning").count(), "{dry}");
        }
    }
}
