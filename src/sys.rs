//! The calls that have no safe wrapper. This is the one place for `unsafe`.

#![allow(unsafe_code)]

/// Keeps glibc to the lookups that are built into it. Call it before any thread starts.
///
/// A static glibc still loads the modules that the machine's `nsswitch.conf` names, and they
/// crash it if they were built for another glibc.
pub fn avoid_nss_modules() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: the declaration is that of <nss.h>, both strings end in NUL and live for ever,
        // and no other thread is looking a name up.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// Takes a read lease on `file`, and gives it back at once. That fails with `EAGAIN` if anyone has
/// the file open for writing.
#[cfg(target_os = "linux")]
pub fn try_read_lease(file: &std::fs::File) -> nix::Result<()> {
    use std::os::fd::AsRawFd;
    /// As in <asm-generic/fcntl.h>.
    const F_SETSIG: libc::c_int = 10;
    let fcntl = |command: libc::c_int, argument: libc::c_int| {
        // SAFETY: the descriptor is open while `file` is borrowed, and both commands take an
        // integer and touch no memory.
        nix::errno::Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
    };
    // A writer that opens the file just now breaks the lease. The usual signal for that would end
    // this process, and this one is ignored.
    fcntl(F_SETSIG, libc::SIGURG)?;
    fcntl(libc::F_SETLEASE, libc::F_RDLCK)?;
    fcntl(libc::F_SETLEASE, libc::F_UNLCK).map(drop)
}

/// Has all threads share one heap, so that [`release_free_memory`] reaches all of it.
pub fn share_one_heap() {
    // SAFETY: it takes two integers, and only sets a limit.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Gives the heap's free pages back to the kernel. glibc would keep all that a pass has needed.
pub fn release_free_memory() {
    // SAFETY: it takes an integer, and touches no memory that is in use.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
}
