//! What `hadoop fs` can do.

use std::ops::RangeInclusive;

use super::{Arguments, Fault, Shell, attributes, copy, create, list, read, remove, sizes};

type Action = fn(&mut Shell, Arguments) -> Result<(), Fault>;

pub struct Verb {
    pub name: &'static str,
    /// It also defines the options: `[-f]` is a switch, and `[-t <count>]` has a value.
    pub usage: &'static str,
    pub operands: RangeInclusive<usize>,
    pub run: Action,
}

const fn verb(name: &'static str, usage: &'static str, least: usize, run: Action) -> Verb {
    Verb { name, usage, operands: least..=usize::MAX, run }
}

const fn on_one(name: &'static str, usage: &'static str, run: Action) -> Verb {
    Verb { name, usage, operands: 1..=1, run }
}

const GET: &str = "[-f] [-p] [-crc] [-ignoreCrc] [-t <threads>] [-q <size>] <src> ... <localdst>";
const PUT: &str = "[-f] [-p] [-l] [-d] [-t <threads>] [-q <size>] <localsrc> ... <dst>";

pub const VERBS: &[Verb] = &[
    verb("appendToFile", "<localsrc> ... <dst>", 2, copy::append),
    verb("cat", "[-ignoreCrc] <src> ...", 1, read::cat),
    verb("chgrp", "[-R] GROUP PATH...", 2, attributes::chgrp),
    verb("chmod", "[-R] <MODE[,MODE]... | OCTALMODE> PATH...", 2, attributes::chmod),
    verb("chown", "[-R] [OWNER][:[GROUP]] PATH...", 2, attributes::chown),
    verb("copyFromLocal", PUT, 1, copy::put),
    verb("copyToLocal", GET, 1, copy::get),
    verb("count", "[-h] [-v] [-x] <path> ...", 1, sizes::count),
    verb("cp", "[-f] [-p] [-d] [-t <threads>] [-q <size>] <src> ... <dst>", 2, copy::cp),
    verb("du", "[-s] [-h] [-v] [-x] <path> ...", 0, sizes::du),
    verb("get", GET, 1, copy::get),
    verb("getmerge", "[-nl] [-skip-empty-file] <src> ... <localdst>", 2, copy::getmerge),
    on_one("head", "<file>", read::head),
    verb("ls", "[-C] [-d] [-h] [-q] [-R] [-t] [-S] [-r] [<path> ...]", 0, list::ls),
    verb("mkdir", "[-p] <path> ...", 1, create::mkdir),
    verb("moveFromLocal", "[-f] [-p] [-l] [-d] <localsrc> ... <dst>", 1, copy::move_from_local),
    verb("mv", "<src> ... <dst>", 2, remove::mv),
    verb("put", PUT, 1, copy::put),
    verb("rm", "[-f] [-r] [-R] [-skipTrash] [-safely] <src> ...", 1, remove::rm),
    verb("rmdir", "[--ignore-fail-on-non-empty] <dir> ...", 1, remove::rmdir),
    verb("setrep", "[-R] <rep> <path> ...", 2, attributes::setrep),
    verb("stat", "[-R] [format] <path> ...", 1, list::stat),
    on_one("tail", "[-f] [-s <milliseconds>] <file>", read::tail),
    on_one("test", "[-d] [-e] [-f] [-r] [-s] [-w] [-z] <path>", list::test),
    verb("text", "[-ignoreCrc] <src> ...", 1, read::text),
    verb("touch", "[-m] [-c] [-t <yyyyMMdd:HHmmss>] <path> ...", 1, create::touch),
    verb("touchz", "<path> ...", 1, create::touchz),
];
