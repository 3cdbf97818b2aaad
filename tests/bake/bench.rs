//! A directory to bake in, with small stand-ins for the binaries of both architectures.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use lab::{Output, Run};
use tempfile::TempDir;

pub const X86_64: u16 = 62;
pub const AARCH64: u16 = 183;
pub const TOKEN: &str = "abcdef.0123456789abcdef\n";
pub const SYSTEM: &str = "usr/lib/systemd/system";

pub struct Bench(TempDir);

impl Bench {
    /// Holds the programs `x86_64` and `aarch64`, the node config `node`, and `motd.yaml`.
    pub fn new() -> Self {
        lab::host::need(lab::host::ISO);
        let bench = Self(TempDir::new().unwrap());
        bench.write("x86_64", program(X86_64, 1));
        bench.write("aarch64", program(AARCH64, 1));
        bench.write("motd.yaml", unit("motd"));
        bench.write(
            "node/config.yaml",
            "server: https://127.0.0.1:6443\ntokenFile: token\ncaFile: ca.crt\n",
        );
        bench.write("node/token", TOKEN);
        bench.write("node/ca.crt", include_str!("ca.crt"));
        bench
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        lab::write(self.path(name), content);
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|e| panic!("{name}: {e}"))
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o7777
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-eo", "pipefail", "-c", script]);
        bash.current_dir(self.0.path()).run().ok()
    }

    /// `bootunit bake` with the words of `args`, and no others.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(lab::binary());
        command.arg("bake").args(args.split_whitespace());
        command.current_dir(self.0.path());
        command
    }

    /// Runs `bake`, with the x86_64 stand-in unless `args` names a binary.
    pub fn run(&self, args: &str) -> Output {
        let mut command = self.command(args);
        if !args.contains("--binary") {
            command.args(["--binary", "x86_64"]);
        }
        command.run()
    }

    /// Bakes, and returns the warnings.
    #[track_caller]
    pub fn bake(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(output.success(), "{output}");
        output.stderr
    }

    /// Asserts that the bake fails with each of `words`, and neither makes nor changes a file.
    #[track_caller]
    pub fn refuses(&self, args: &str, words: &[&str]) {
        let before = self.snapshot(".");
        let output = self.run(args);
        assert_eq!(output.status, 2, "{output}");
        for word in words {
            assert!(output.stderr.contains(word), "no {word:?} in {output}");
        }
        assert_eq!(self.snapshot("."), before, "{output}");
    }

    /// Everything below `name`: its type, mode, and link target or checksum.
    pub fn snapshot(&self, name: &str) -> BTreeMap<String, String> {
        let listing = self.sh(&format!(
            r"find {name} -mindepth 1 -printf '%P\t%y %m %l\n'"
        ));
        let describe = |line: &str| {
            let (path, kind) = line.split_once('\t').unwrap();
            let content = kind
                .starts_with('f')
                .then(|| self.read(&format!("{name}/{path}")));
            (
                path.into(),
                format!("{kind}{:?}", content.map(|c| crc32fast::hash(&c))),
            )
        };
        listing.lines().map(describe).collect()
    }

    /// Unpacks what `baked` has after `original` into `to`, having checked the kernel's rules.
    #[track_caller]
    pub fn unpack_addition(&self, original: &str, baked: &str, to: &str) {
        let original = self.read(original);
        let baked = self.read(baked);
        let added = baked
            .strip_prefix(&*original)
            .expect("the original is kept");
        let gap = added.iter().take_while(|byte| **byte == 0).count();
        assert!(gap >= 4, "LZ4 needs four zeros to end");
        assert_eq!((original.len() + gap) % 4, 0, "a cpio must be aligned");
        self.write("added.cpio", &added[gap..]);
        assert_eq!(count(added, "TRAILER!!!"), 1);
        // Without -d, cpio makes no parent that the archive doesn't list; nor does the kernel.
        self.sh(&format!("mkdir {to}; cpio -i --quiet -D {to} <added.cpio"));
        let owners = self.sh("cpio -tvn --quiet <added.cpio | awk '{print $3, $4}' | sort -u");
        assert_eq!(owners, "0 0");
    }
}

pub fn count(bytes: &[u8], text: &str) -> usize {
    let found = bytes.windows(text.len());
    found.filter(|window| *window == text.as_bytes()).count()
}

pub fn unit(name: &str) -> String {
    format!(
        "apiVersion: core.systemd.warmmetal.tech/v1\nkind: Unit\nmetadata: {{name: {name}}}\n\
         spec:\n  files: [{{path: /etc/{name}, content: hello}}]\n"
    )
}

/// The headers of an ELF executable with one segment, of type 1 (code) or 3 (an interpreter).
pub fn program(machine: u16, segment: u32) -> Vec<u8> {
    let mut elf = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0".to_vec();
    elf.extend(machine.to_le_bytes());
    elf.extend(1u32.to_le_bytes());
    elf.extend([0x40_0078u64, 64, 0].map(u64::to_le_bytes).concat());
    elf.extend(
        [0u16, 0, 64, 56, 1, 64, 0, 0]
            .map(u16::to_le_bytes)
            .concat(),
    );
    elf.extend([segment, 5].map(u32::to_le_bytes).concat());
    elf.extend(
        [0u64, 0x40_0000, 0x40_0000, 201, 201, 4096]
            .map(u64::to_le_bytes)
            .concat(),
    );
    elf.resize(201, 0);
    elf
}
