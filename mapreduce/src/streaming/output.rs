//! From pairs to a part, as Hadoop's output formats write them.

use anyhow::Result;

use super::keys::LAZY_OUTPUT;
use super::pairs::Sink;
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
}
