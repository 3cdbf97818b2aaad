//! The project's own docs and examples, so that tests can follow them word for word.

use std::path::Path;

use crate::files;

fn read(path: &str) -> String {
    files::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path))
}

/// The blocks of `language` that follow `heading` in a page such as `README.md`.
#[track_caller]
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = read(page);
    let Some((_, section)) = text.split_once(heading) else {
        panic!("{page} has no {heading}");
    };
    let opening = format!("```{language}\n");
    let blocks = section.split(&opening).skip(1);
    let whole = |rest: &str| Some(rest.split_once("```")?.0.to_owned());
    blocks.filter_map(whole).collect()
}

/// The first of [`blocks`].
#[track_caller]
pub fn block(page: &str, heading: &str, language: &str) -> String {
    blocks(page, heading, language).swap_remove(0)
}

/// The text of `examples/NAME.yaml`.
#[track_caller]
pub fn example(name: &str) -> String {
    read(&format!("examples/{name}.yaml"))
}

/// An example with the edit that its header asks for.
#[track_caller]
pub fn edited(name: &str, placeholder: &str, value: &str) -> String {
    let text = example(name);
    assert!(text.contains(placeholder), "{name} has no {placeholder}");
    text.replace(placeholder, value)
}

/// `examples/extra-runtime.yaml`, for the `program` at `url`.
pub fn extra_runtime(url: &str, program: &[u8]) -> String {
    let placeholder = "https://files.example.invalid/crun-linux-amd64";
    edited("extra-runtime", placeholder, url).replace(&"0".repeat(64), &crate::sha256(program))
}
