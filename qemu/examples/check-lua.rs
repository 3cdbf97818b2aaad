//! Checks the types of the Lua in a directory, with conda-forge's lua-language-server.

use lab::Run;
use std::process::Command;

fn main() {
    lab::host::plain_failures("lab");
    let dir = std::env::args().nth(1).expect("usage: check-lua DIR");
    let mut server = Command::new(lab::lua_language_server());
    server.args(["--checklevel=Warning", "--check", &dir]);
    println!("{}", server.run().ok().lines().last().unwrap_or_default());
}
