//! How records are written.

use std::fmt;

use anyhow::{Context, Result};

use crate::{Datum, Output};

/// A record in some format. Implement it for a wrapper of your own to add a format.
///
/// ```
/// use ryarn_mapreduce::*;
///
/// /// For `xargs -0`.
/// struct ZeroEnded<'a>(&'a [u8]);
///
/// impl OutputFormat for ZeroEnded<'_> {
///     fn write_to(self, out: &mut Output) -> Result<()> {
///         out.put(self.0)?;
///         out.put(b"\0")
///     }
/// }
/// # struct Names;
/// # impl Mapper for Names {
/// #     type Key<'a> = &'a [u8];
/// #     type Value<'a> = ();
/// #     fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
/// #         out.emit(line.bytes(), ())
/// #     }
/// # }
///
/// let job = Job::map("names", |_| Ok(Names)).map_only(|name, (), out| out.write(ZeroEnded(name)));
/// assert_eq!(job.test("a b\nc\n")?.text(), "a b\0c\0");
/// # Ok::<(), Error>(())
/// ```
pub trait OutputFormat {
    /// Writes the record's bytes, with [`Output::put`].
    fn write_to(self, out: &mut Output) -> Result<()>;
}

/// A line of text: one field, or a tuple of fields with tabs between them.
pub struct Text<T>(pub T);

impl<T: TextField> OutputFormat for Text<T> {
    #[inline]
    fn write_to(self, out: &mut Output) -> Result<()> {
        self.0.write_text(out)?;
        out.put(b"\n")
    }
}

/// Bytes as they are, with nothing after them.
pub struct Raw<'a>(pub &'a [u8]);

impl OutputFormat for Raw<'_> {
    #[inline]
    fn write_to(self, out: &mut Output) -> Result<()> {
        out.put(self.0)
    }
}

/// Typed data for the next job, which reads it as [`BinaryRecords`](crate::BinaryRecords).
pub struct Binary<T>(pub T);

impl<'a, T: Datum<'a>> OutputFormat for Binary<T> {
    #[inline]
    fn write_to(self, out: &mut Output) -> Result<()> {
        let mut encoded = std::mem::take(&mut out.scratch);
        encoded.clear();
        self.0.encode(true, &mut encoded);
        out.put(&u32::try_from(encoded.len()).context("a record is over 4 GiB")?.to_le_bytes())?;
        out.put(&encoded)?;
        out.scratch = encoded;
        Ok(())
    }
}

/// What a [`Text`] line is made of: bytes, text, numbers, tuples of these, or `format_args!` for the rest.
pub trait TextField {
    /// Writes the field, with [`Output::put`].
    fn write_text(&self, out: &mut Output) -> Result<()>;
}

impl<T: TextField + ?Sized> TextField for &T {
    #[inline]
    fn write_text(&self, out: &mut Output) -> Result<()> {
        (**self).write_text(out)
    }
}

macro_rules! fields {
    ($($field:ty),* => |$value:ident, $out:ident| $write:expr) => {$(
        impl TextField for $field {
            #[inline]
            fn write_text(&self, $out: &mut Output) -> Result<()> {
                let $value = self;
                $write
            }
        }
    )*};
}
fields!([u8], Vec<u8>, str, String => |bytes, out| out.put(bytes.as_ref()));
fields!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64 => |number, out| {
    out.put(itoa::Buffer::new().format(*number).as_bytes())
});
fields!(f32, f64, bool, char, fmt::Arguments<'_> => |value, out| {
    Ok(std::io::Write::write_fmt(out, format_args!("{value}"))?)
});

macro_rules! tuple {
    ($($field:ident $index:tt),*) => {
        impl<A: TextField, $($field: TextField),*> TextField for (A, $($field),*) {
            #[inline]
            fn write_text(&self, out: &mut Output) -> Result<()> {
                self.0.write_text(out)?;
                $(
                    out.put_separator()?;
                    self.$index.write_text(out)?;
                )*
                Ok(())
            }
        }
    };
}
tuple!(B 1);
tuple!(B 1, C 2);
tuple!(B 1, C 2, D 3);
tuple!(B 1, C 2, D 3, E 4);
tuple!(B 1, C 2, D 3, E 4, F 5);
