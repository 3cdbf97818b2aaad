//! `cargo install`, which ignores the checkout's own configuration.

use std::process::Command;

use lab::Run;

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn cargo_install_from_git_and_from_a_package_gives_a_binary_that_bakes_itself() {
    let dir = tempfile::tempdir().unwrap();
    // The repository is a new one, so that the test sees what is not committed yet.
    let script = r#"mkdir repository package
        git -C "$0" ls-files -z --cached --others --exclude-standard | tar -C "$0" --null -T - -c | tar -x -C repository
        (cd repository; git init -q; git add .; git -c user.name=lab -c user.email=lab@lab.invalid commit -qm all
         cargo package -q --no-verify -p bootunit)
        tar -xf target/package/bootunit-*.crate -C package --strip-components=1
        cargo install -q --root from-git --git "file://$PWD/repository" bootunit
        cargo install -q --root from-package --path package
        for way in git package; do
            from-$way/bin/bootunit bake --dir root-$way
            cmp from-$way/bin/bootunit root-$way/usr/bin/bootunit
            chroot root-$way /usr/bin/bootunit --version
        done"#;
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", script, env!("CARGO_MANIFEST_DIR")]);
    let output = bash
        .env("CARGO_TARGET_DIR", dir.path().join("target"))
        .current_dir(&dir)
        .run()
        .ok();
    println!("{output}");
    assert_eq!(
        output
            .matches(concat!("\nbootunit ", env!("CARGO_PKG_VERSION")))
            .count(),
        2
    );
}
