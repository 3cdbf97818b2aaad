//! Processor architectures, and which one a kernel image is for.

use std::fmt;

use elf::abi;

/// An architecture, by its ELF machine number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arch(pub u16);

impl Arch {
    /// The architecture in the header of an ELF program or kernel.
    pub fn of_elf(head: &[u8]) -> Option<Arch> {
        let machine = *head.get(18..)?.first_chunk()?;
        match *head.strip_prefix(b"\x7fELF")?.get(1)? {
            abi::ELFDATA2LSB => Some(Arch(u16::from_le_bytes(machine))),
            abi::ELFDATA2MSB => Some(Arch(u16::from_be_bytes(machine))),
            _ => None,
        }
    }

    /// The architecture in a kernel's boot header. A kernel compressed as a whole has none.
    pub fn of_kernel(head: &[u8]) -> Option<Arch> {
        let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|s| s.starts_with(magic));
        if has(0x202, b"HdrS") {
            Some(Arch(abi::EM_X86_64))
        } else if has(0x38, b"ARM\x64") {
            Some(Arch(abi::EM_AARCH64))
        } else if has(0x38, b"RSC\x05") {
            Some(Arch(abi::EM_RISCV))
        } else {
            Arch::of_efi(head).or_else(|| Arch::of_elf(head))
        }
    }

    /// A kernel that unpacks itself under UEFI has only a PE header.
    fn of_efi(head: &[u8]) -> Option<Arch> {
        let pe = u32::from_le_bytes(*head.strip_prefix(b"MZ")?.get(0x3a..)?.first_chunk()?);
        let header = head.get(usize::try_from(pe).ok()?..)?;
        match u16::from_le_bytes(*header.strip_prefix(b"PE\0\0")?.first_chunk()?) {
            0x8664 => Some(Arch(abi::EM_X86_64)),
            0xaa64 => Some(Arch(abi::EM_AARCH64)),
            0x5064 => Some(Arch(abi::EM_RISCV)),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            abi::EM_X86_64 => "x86_64",
            abi::EM_AARCH64 => "aarch64",
            abi::EM_386 => "i686",
            abi::EM_ARM => "arm",
            abi::EM_RISCV => "riscv64gc",
            abi::EM_S390 => "s390x",
            abi::EM_PPC64 => "powerpc64le",
            other => return write!(f, "ELF machine {other}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_self_unpacking_efi_kernel_is_known_and_no_part_of_it_is_misread() {
        let mut head = b"MZ\0\0zimg".to_vec();
        head.resize(0x3c, 0);
        head.extend(b"\x40\0\0\0PE\0\0\x64\xaa");
        assert_eq!(Arch::of_kernel(&head), Some(Arch(abi::EM_AARCH64)));
        for end in 0..head.len() {
            assert_eq!(Arch::of_kernel(&head[..end]), None);
        }
    }
}
