//! What an executable needs of the node that runs it.

use std::error::Error;
use std::fs::File;
use std::io;
use std::path::Path;

use elf::endian::{AnyEndian, EndianParse};
use elf::gnu_symver::VerNeedIterator;
use elf::{ElfStream, abi};
use ryarn_proto::Platform;

type Executable = ElfStream<AnyEndian, File>;

/// The architecture of an ELF executable, and the highest glibc version that it needs.
pub fn platform_of(program: &Path) -> io::Result<Platform> {
    let read = || -> Result<Platform, Box<dyn Error>> {
        let mut executable = Executable::open_stream(File::open(program)?)?;
        let architecture = architecture(&executable).ok_or("its architecture is unknown")?.into();
        Ok(Platform { architecture, glibc: needed_glibc(&mut executable)? })
    };
    read().map_err(|cause| {
        io::Error::other(format!("cannot read {} as a Linux executable: {cause}", program.display()))
    })
}

/// As `uname -m` prints it.
fn architecture(executable: &Executable) -> Option<&'static str> {
    Some(match executable.ehdr.e_machine {
        abi::EM_X86_64 => "x86_64",
        abi::EM_AARCH64 => "aarch64",
        abi::EM_RISCV => "riscv64",
        abi::EM_S390 => "s390x",
        abi::EM_PPC64 if executable.ehdr.endianness.is_little() => "ppc64le",
        abi::EM_PPC64 => "ppc64",
        _ => return None,
    })
}

fn needed_glibc(executable: &mut Executable) -> Result<String, Box<dyn Error>> {
    let sections = executable.section_headers();
    let Some(&needs) = sections.iter().find(|section| section.sh_type == abi::SHT_GNU_VERNEED) else {
        return Ok(String::new());
    };
    let names = *sections.get(needs.sh_link as usize).ok_or("its version table has no names")?;
    let (endianness, class) = (executable.ehdr.endianness, executable.ehdr.class);
    let table = executable.section_data(&needs)?.0;
    let name_offsets: Vec<usize> = VerNeedIterator::new(endianness, class, needs.sh_info.into(), 0, table)
        .flat_map(|(_library, versions)| versions)
        // The loader does without a weak version.
        .filter(|version| version.vna_flags & abi::VER_FLG_WEAK == 0)
        .map(|version| version.vna_name as usize)
        .collect();
    let names = executable.section_data_as_strtab(&names)?;
    let highest = name_offsets
        .into_iter()
        .filter_map(|offset| {
            let version = names.get(offset).ok()?.strip_prefix("GLIBC_")?;
            let numbers = version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()?;
            Some((numbers, version))
        })
        .max();
    Ok(highest.map(|(_, version)| version.into()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_test_program_needs_this_machine() {
        let platform = platform_of(&std::env::current_exe().unwrap()).unwrap();
        assert_eq!(platform.architecture, std::env::consts::ARCH);
        assert_eq!(platform.glibc.starts_with("2."), cfg!(target_env = "gnu"), "{platform}");
    }

    #[test]
    fn another_file_is_refused_by_name() {
        assert!(platform_of(Path::new("Cargo.toml")).unwrap_err().to_string().contains("Cargo.toml"));
    }
}
