//! Lists what is in an initrd, through the workstation's own decompressors.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::process::{Command, Stdio};
use std::{collections::BTreeSet, fs::File, thread};

use cpio::newc::Reader;

pub const CPIO: &[u8] = b"07070";

/// What the kernel can unpack besides a plain archive, and the program that unpacks it here.
const COMPRESSIONS: &[(&[u8], &str)] = &[
    (b"\x1f\x8b", "gzip"),
    (b"BZh", "bzip2"),
    (b"\x5d\0", "xz"),
    (b"\xfd7zXZ", "xz"),
    (b"\x89LZO", "lzop"),
    (b"\x02\x21\x4c\x18", "lz4"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
];

/// The program that unpacks what begins with `head`.
pub fn decompressor(head: &[u8]) -> Option<&'static str> {
    let mut all = COMPRESSIONS.iter();
    all.find_map(|(magic, program)| head.starts_with(magic).then_some(*program))
}

/// The script by which initramfs-tools runs the last steps before it switches to the root.
pub const LAST_STEPS: &str = "scripts/init-bottom/ORDER";

#[derive(Default)]
pub struct Listing {
    /// Every path, with no leading slash.
    pub paths: BTreeSet<String>,
    /// Those that are directories, and no links to one.
    pub directories: BTreeSet<String>,
    /// The content of [`LAST_STEPS`].
    pub last_steps: Vec<u8>,
    /// False if a part could not be read.
    pub complete: bool,
    /// The decompressor that is not installed, if that is the reason.
    pub missing: Option<&'static str>,
}

impl Listing {
    /// Lists the first `length` bytes of `file`: any plain archives, and the compressed one after them.
    pub fn read(mut file: &File, length: u64) -> io::Result<Self> {
        let mut listing = Self::default();
        file.rewind()?;
        let mut plain = BufReader::new(file.take(length));
        if listing.add_archives(&mut plain).is_err() {
            return Ok(listing);
        }
        let left = plain.buffer().len() as u64 + plain.get_ref().limit();
        file.seek(SeekFrom::Start(length - left))?;
        let mut rest = BufReader::new(file.take(left));
        let head = rest.fill_buf()?;
        listing.complete = match decompressor(head) {
            Some(program) => listing.unpack(program, rest)?,
            None => head.is_empty(),
        };
        Ok(listing)
    }

    pub fn has(&self, path: &str) -> bool {
        self.paths.contains(path) || self.paths.contains(&format!("usr/{path}"))
    }

    /// Adds the archives that `program` unpacks from `input`. Returns whether all of it was read.
    fn unpack(&mut self, program: &'static str, mut input: impl Read + Send) -> io::Result<bool> {
        let mut command = Command::new(program);
        command.arg("-dc").stdin(Stdio::piped());
        let mut child = match command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.missing = Some(program);
                return Ok(false);
            }
            child => child?,
        };
        let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
            return Ok(false);
        };
        let read = thread::scope(|scope| {
            // The program stops reading where its own format ends.
            scope.spawn(move || io::copy(&mut input, &mut stdin));
            let mut output = BufReader::new(stdout);
            self.add_archives(&mut output).is_ok() && output.fill_buf().is_ok_and(<[u8]>::is_empty)
        });
        Ok(child.wait()?.success() && read)
    }

    /// Reads archives, and the zeros between them, until something else comes.
    fn add_archives(&mut self, input: &mut impl BufRead) -> io::Result<()> {
        loop {
            let ahead = input.fill_buf()?;
            let zeros = ahead.iter().take_while(|byte| **byte == 0).count();
            if zeros > 0 {
                input.consume(zeros);
                continue;
            }
            // The buffer may end inside the magic number.
            if ahead.first() != CPIO.first() {
                return Ok(());
            }
            let mut entry = Reader::new(&mut *input)?;
            let name = entry.entry().name().trim_start_matches("./");
            let path = name.trim_start_matches('/').to_owned();
            if path == LAST_STEPS {
                self.last_steps.clear();
                entry.read_to_end(&mut self.last_steps)?;
            }
            if entry.entry().mode() & 0o170_000 == 0o040_000 {
                self.directories.insert(path.clone());
            }
            self.paths.insert(path);
            entry.finish()?;
        }
    }
}
