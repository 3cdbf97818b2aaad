//! Appends a cpio archive to an initrd, in place of the one from an earlier bake.
//!
//! The kernel unpacks each archive of an initrd in turn, so the original's compression
//! doesn't matter and its bytes stay as they are.

use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::{fs::File, ops::Range, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result, ensure};
use cpio::newc::{self, Builder, ModeFileType, Reader};

use super::listing::{CPIO, Listing, decompressor};
use super::{Entry, ImageTree, input::cannot, live::Boot};
use crate::config::regular_file;

/// Our archive starts on a block, which makes it quick to find.
const BLOCK: u64 = 512;
/// A legacy LZ4 stream has no end mark, and the kernel takes four zeros for one.
const LEAST_GAP: u64 = 4;
/// The inode number of our first entry. That entry's device numbers, which the kernel
/// ignores in a directory, give its own block and the length of the gap before it.
const MARK: u32 = 0xB007_0417;
/// Fixed, so that the same inputs give the same image. tar warns about a time of 0.
const MTIME: u32 = 1;

/// Writes `input` with `tree` added to the new file `output`.
pub fn bake(input: &Path, output: &Path, tree: &ImageTree) -> Result<()> {
    let mut source = regular_file::open(input).with_context(|| cannot("read", input))?;
    let shown = input.display();
    let found = inspect(&source, None).with_context(|| format!("cannot bake into {shown}"))?;
    let mut write = || {
        let mut file = File::create_new(output)?;
        source.rewind()?;
        io::copy(&mut source, &mut file)?;
        append(&file, &found, tree)
    };
    write().with_context(|| format!("cannot write a copy of {shown}"))
}

/// What an initrd is like before anything is added to it.
pub struct Inspected {
    /// How it leads to the root, without an earlier bake. See [`Boot::of`].
    pub boot: Boot,
    /// The bytes that an earlier bake added.
    earlier: Option<Range<u64>>,
}

pub fn inspect(file: &File, root_image: Option<&str>) -> Result<Inspected> {
    check(file)?;
    let length = file.metadata()?.len();
    let earlier = find_earlier(file)?;
    let own = earlier.as_ref().map_or(length, |earlier| earlier.start);
    let mut listing = Listing::read(file, own)?;
    // Someone else's archive may follow an earlier bake.
    listing.complete &= own == length;
    let boot = Boot::of(&listing, root_image)?;
    Ok(Inspected { boot, earlier })
}

/// Fails unless the kernel would unpack an archive that follows this file.
fn check(file: &File) -> Result<()> {
    const BOOTCONFIG: &[u8] = b"#BOOTCONFIG\n";
    let mut head = [0; 8];
    file.read_at(&mut head, 0)?;
    ensure!(
        head.starts_with(CPIO) || decompressor(&head).is_some(),
        "it is not an initramfs (a cpio archive, plain or compressed); \
         for any other kind of root, unpack it and use --dir"
    );
    // GRUB pads what it loads, so the kernel looks for this up to 3 bytes before the end.
    let mut tail = [0; BOOTCONFIG.len() + 3];
    let end = file.metadata()?.len();
    file.read_at(&mut tail, end.saturating_sub(BOOTCONFIG.len() as u64 + 3))?;
    ensure!(
        !tail.windows(BOOTCONFIG.len()).any(|w| w == BOOTCONFIG),
        "it ends in a bootconfig, which the kernel would no longer find; \
         remove that with `bootconfig -d`, bake, and attach it again"
    );
    Ok(())
}

/// Adds `tree` to the end of `file`, which is the `found` initrd or a copy of it.
pub fn append(mut file: &File, found: &Inspected, tree: &ImageTree) -> io::Result<()> {
    let tree = found.boot.addition(tree);
    if let Some(Range { start, end }) = found.earlier {
        if end == file.metadata()?.len() {
            file.set_len(start)?;
        } else {
            // Someone else's archive follows, and keeps its place: the kernel skips zeros.
            file.seek(SeekFrom::Start(start))?;
            io::copy(&mut io::repeat(0).take(end - start), &mut file)?;
        }
    }
    let end = file.metadata()?.len();
    let start = (end + LEAST_GAP).next_multiple_of(BLOCK);
    file.set_len(start)?;
    file.seek(SeekFrom::Start(start))?;

    let mut out = BufWriter::new(file);
    let mut mark = Some((narrow(start / BLOCK)?, narrow(start - end)?));
    let mut inode = MARK;
    let mut write = |path: &str, mode: u32, kind: ModeFileType, bytes: &[u8]| {
        let (block, gap) = mark.take().unwrap_or_default();
        let mut entry = Builder::new(path)
            .ino(inode)
            .mode(mode)
            .set_mode_file_type(kind)
            .mtime(MTIME)
            .dev_major(block)
            .dev_minor(gap)
            .write(&mut out, narrow(bytes.len() as u64)?);
        inode += 1;
        entry.write_all(bytes)?;
        entry.finish().map(drop)
    };
    // The kernel makes no parent directories of its own accord.
    for path in tree.directories() {
        write(path, 0o755, ModeFileType::Directory, &[])?;
    }
    for (path, entry) in &tree.entries {
        match entry {
            Entry::File { mode, bytes } => write(path, *mode, ModeFileType::Regular, bytes)?,
            Entry::Link { .. } => write(path, 0o777, ModeFileType::Symlink, entry.bytes())?,
        }
    }
    newc::trailer(&mut out)?.flush()
}

/// The bytes that an earlier bake added, with the gap before its archive.
fn find_earlier(mut file: &File) -> io::Result<Option<Range<u64>>> {
    let signature = format!("070701{MARK:08x}");
    let damaged = |why| format!("its earlier bake is damaged ({why}); bake the original image");
    let blocks = file.metadata()?.len() / BLOCK;
    file.rewind()?;
    let mut reader = BufReader::with_capacity(1 << 20, file);
    let mut block = [0; BLOCK as usize];
    for number in 0..blocks {
        reader.read_exact(&mut block)?;
        let head = block.get(..signature.len()).unwrap_or_default();
        if !head.eq_ignore_ascii_case(signature.as_bytes()) {
            continue;
        }
        // A baked initrd that is a mere file inside this one names another block.
        let first = Reader::new(block.as_slice())?;
        if u64::from(first.entry().dev_major()) != number {
            continue;
        }
        let start = reader.seek(SeekFrom::Start(number * BLOCK))?;
        let gap = u64::from(first.entry().dev_minor());
        loop {
            let entry = Reader::new(&mut reader).map_err(|why| io::Error::other(damaged(why)))?;
            let last = entry.entry().is_trailer();
            entry.finish()?;
            if last {
                return Ok(Some(start.saturating_sub(gap)..reader.stream_position()?));
            }
        }
    }
    Ok(None)
}

fn narrow(number: u64) -> io::Result<u32> {
    u32::try_from(number).map_err(|_| io::Error::other("too large for a cpio archive"))
}
