//! From pairs to a part, as Hadoop's output formats write them.

use std::ops::Range;

use anyhow::Result;

use super::keys::LAZY_OUTPUT;
use super::pairs::{Sink, Splitter};
use super::sequence::{self, Writable};
use super::spec::{OutputKind, Spec, output_kind};
use crate::output::PartStyle;
use crate::{Output, Task, Text};

pub(super) fn style(task: &Task) -> Result<PartStyle> {
    let is_text = output_kind(task.settings())? == OutputKind::Text;
    Ok(PartStyle {
        names_kind: false,
        codec: task.job.tuning.output_codec.filter(|_| is_text),
        is_lazy: task.settings().text(LAZY_OUTPUT).is_some(),
    })
}

pub(super) struct Part<'a> {
    out: &'a mut Output,
    form: Form,
}

enum Form {
    Pairs,
    Keys,
    Sequence(Box<sequence::Writer>),
}

impl<'a> Part<'a> {
    pub fn new(spec: &Spec, task: &Task, out: &'a mut Output) -> Result<Self> {
        let form = match spec.output {
            OutputKind::Text if spec.written.1 == Writable::Null => Form::Keys,
            OutputKind::Text => Form::Pairs,
            OutputKind::Sequence { compresses, in_blocks } => {
                let codec = task.job.tuning.output_codec.filter(|_| compresses);
                Form::Sequence(Box::new(sequence::Writer::start(spec.written, codec, in_blocks, out)?))
            }
        };
        Ok(Self { out, form })
    }

    pub fn finish(self) -> Result<()> {
        match self.form {
            Form::Sequence(mut writer) => writer.end_block(self.out),
            _ => Ok(()),
        }
    }
}

impl Sink for Part<'_> {
    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match &mut self.form {
            Form::Pairs => self.out.write(Text((key, value))),
            Form::Keys => self.out.write(Text(key)),
            Form::Sequence(writer) => self.out.write(sequence::Record { writer, key, value }),
        }
    }

    /// Most lines would be joined again just as they were cut, so those are copied together.
    fn push_lines(&mut self, splitter: &Splitter, data: &[u8], mut lines: &[Range<usize>]) -> Result<()> {
        let rejoined = match (&self.form, splitter) {
            (Form::Pairs, Splitter::Fields(separator, fields))
                if separator.bytes() == self.out.separator() =>
            {
                Some((separator, *fields))
            }
            _ => None,
        };
        let is_unchanged = |line: &&Range<usize>| {
            rejoined.is_some_and(|(separator, fields)| {
                data.get(line.end) == Some(&b'\n')
                    && separator.skip(&data[line.start..line.end], 0, fields).is_some()
            })
        };
        loop {
            let (unchanged, rest) = lines.split_at(lines.iter().take_while(is_unchanged).count());
            if let (Some(first), Some(last)) = (unchanged.first(), unchanged.last()) {
                self.out.put_records(&data[first.start..=last.end], unchanged.len())?;
            }
            let Some((line, rest)) = rest.split_first() else { return Ok(()) };
            let (key, value) = splitter.split(&data[line.clone()]);
            self.push(key, value)?;
            lines = rest;
        }
    }
}
