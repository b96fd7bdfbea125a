//! Which programs a node can run.

use std::fmt;

use crate::Platform;

impl Platform {
    /// Whether a node of this platform can run a program that needs `needed`.
    pub fn runs(&self, needed: &Self) -> bool {
        let version = |text: &str| text.split('.').map_while(|part| part.parse().ok()).collect::<Vec<u32>>();
        self.architecture == needed.architecture && version(&self.glibc) >= version(&needed.glibc)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.glibc.as_str() {
            "" => f.write_str(&self.architecture),
            glibc => write!(f, "{} with glibc {glibc}", self.architecture),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers_and_static_programs_need_none() {
        let platform = |glibc: &str| Platform { architecture: "x86_64".into(), glibc: glibc.into() };
        assert!(platform("2.36").runs(&platform("2.4")));
        assert!(!platform("2.31").runs(&platform("2.34")));
        assert!(platform("").runs(&platform("")) && !platform("").runs(&platform("2.17")));
        assert!(!platform("").runs(&Platform { architecture: "aarch64".into(), glibc: String::new() }));
    }
}
