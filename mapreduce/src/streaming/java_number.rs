//! Floating-point numbers in Java's text form.

use std::fmt::{Debug, LowerExp};

/// As `Double.toString` and `Float.toString` write them.
pub(super) fn format_float<F: Copy + Debug + LowerExp + Into<f64>>(number: F) -> String {
    let size = number.into().abs();
    if size.is_infinite() {
        return format!("{number:?}").replace("inf", "Infinity");
    }
    if size.is_nan() || size == 0.0 || (1e-3..1e7).contains(&size) {
        return format!("{number:?}");
    }
    let text = format!("{number:e}");
    text.replace('e', if text.contains('.') { "E" } else { ".0E" })
}

/// As `Double.parseDouble` reads them.
pub(super) fn parse_double(text: &str) -> Option<f64> {
    let text = text.trim();
    text.parse().or_else(|_| text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_written_as_java_writes_them() {
        let texts = ["3.0", "-0.0", "0.001", "9.5E-4", "9999999.5", "1.0E7", "-1.25E300", "NaN", "-Infinity"];
        texts.into_iter().for_each(|text| assert_eq!(format_float(parse_double(text).unwrap()), text));
        assert_eq!(format_float(0.1f32), "0.1");
    }
}
