//! What this process last read from each state file or wrote to it, so that the next pass need not parse it.
//!
//! A value is known by its file's checksum, and the file is still read and checked each time. So
//! another process's write, or damage, is seen as surely as without this.

use super::envelope;
use std::{
    any::Any,
    cell::RefCell,
    path::{Path, PathBuf},
    rc::Rc,
};

struct Memo {
    path: PathBuf,
    header: String,
    value: Rc<dyn Any>,
}

thread_local! {
    static MEMOS: RefCell<Vec<Memo>> = const { RefCell::new(Vec::new()) };
}

/// The value in `path`, if the file is sound and as it was when that was noted.
pub fn recall<T: 'static>(path: &Path) -> Option<Rc<T>> {
    MEMOS.with_borrow_mut(|memos| {
        memos.retain(|memo| {
            memo.path != path || envelope::verified_header(path).is_ok_and(|now| now == memo.header)
        });
        let memo = memos.iter().find(|memo| memo.path == path)?;
        memo.value.clone().downcast().ok()
    })
}

/// Notes that `value` is what `payload`, which is in `path`, parses to.
pub fn note(path: &Path, payload: &[u8], value: Rc<dyn Any>) {
    MEMOS.with_borrow_mut(|memos| {
        memos.retain(|memo| memo.path != path);
        memos.push(Memo {
            path: path.to_owned(),
            header: envelope::header_for(payload),
            value,
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use envelope::Previous;

    #[test]
    fn a_file_that_was_replaced_damaged_or_removed_is_not_recalled() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("state");
        let write = |payload: &[u8]| envelope::write(&path, payload, 0o600, Previous::None);
        let damaged = envelope::header_for(b"1") + "3";
        let changes: [&dyn Fn(); 3] = [
            &|| write(b"2").unwrap(),
            &|| std::fs::write(&path, &damaged).unwrap(),
            &|| std::fs::remove_file(&path).unwrap(),
        ];
        for change in changes {
            write(b"1").unwrap();
            note(&path, b"1", Rc::new(1));
            assert_eq!(recall(&path), Some(Rc::new(1)));
            change();
            assert_eq!(recall::<i32>(&path), None);
        }
    }
}
