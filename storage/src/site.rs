//! Reading a Hadoop site's `core-site.xml` and `hdfs-site.xml`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use roxmltree::{Document, Node, ParsingOptions};

use crate::{failed_to, invalid};

pub(crate) type Keys = BTreeMap<String, String>;

/// Far more than sites use, and an end to files that include themselves.
const MAX_FILES: usize = 64;
/// What a file's entities may come to, once each reference is replaced.
const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// The XML parser allows each reference this many within it.
const NESTED_REFERENCES: usize = 255;
/// As in Hadoop.
const MAX_SUBSTITUTIONS: usize = 20;

pub(crate) fn read(folder: &Path) -> io::Result<Keys> {
    fs::metadata(folder).map_err(failed_to("read Hadoop's configuration in", folder))?;
    let mut reader = SiteReader { keys: Keys::new(), files: 0 };
    for file in ["core-site.xml", "hdfs-site.xml"] {
        reader.read_file(&folder.join(file), true)?;
    }
    Ok(reader.keys)
}

/// The settings in one file of Hadoop's format, and in those that it includes. As in Hadoop, a value keeps its
/// blanks, since it may be a separator.
pub fn read_configuration(file: &Path) -> io::Result<BTreeMap<String, String>> {
    let mut reader = SiteReader { keys: Keys::new(), files: 0 };
    reader.read_file(file, false)?;
    Ok(reader.keys)
}

struct SiteReader {
    keys: Keys,
    files: usize,
}

impl SiteReader {
    fn read_file(&mut self, path: &Path, is_optional: bool) -> io::Result<()> {
        let refuse = |why: String| failed_to("read", path)(invalid(why));
        self.files += 1;
        if self.files > MAX_FILES {
            return Err(refuse(format!("over {MAX_FILES} files are included; one may include itself")));
        }
        let bytes = match ryarn_proto::config::read(path) {
            Err(error) if is_optional && error.kind() == ErrorKind::NotFound => return Ok(()),
            read => read.map_err(failed_to("read", path))?,
        };
        let (text, encoding, has_strange_bytes) = declared_encoding(&bytes).unwrap_or(UTF_8).decode(&bytes);
        if expanded_bytes_at_most(&text) > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            return Err(refuse(format!(
                "its entities may come to over {limit} MiB; use ${{variables}} instead"
            )));
        }
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(text.trim_start(), options)
            .map_err(|error| refuse(format!("it is not XML in {}: {error}", encoding.name())))?;
        for node in document.descendants() {
            if node.has_tag_name("property")
                && let (Some(name), Some(value)) = (field(node, "name"), field(node, "value"))
            {
                let name = name.trim();
                // Only comments may be in another encoding, as they often are.
                if has_strange_bytes && value.contains(char::REPLACEMENT_CHARACTER) {
                    let encoding = encoding.name();
                    return Err(refuse(format!("the value of {name} is not {encoding}; save the file so")));
                }
                self.keys.insert(name.into(), value);
            } else if node.tag_name().name() == "include"
                && let Some(file) = node.attribute("href")
            {
                let has_fallback = node.children().any(|child| child.tag_name().name() == "fallback");
                self.read_file(
                    &path.with_file_name("").join(file.trim_start_matches("file:")),
                    has_fallback,
                )?;
            }
        }
        Ok(())
    }
}

/// The parser bounds how entities nest, but not how often a long one is used.
fn expanded_bytes_at_most(text: &str) -> usize {
    let size = |declaration: &str| {
        let mut quoted = declaration[declaration.find(['"', '\''])?..].chars();
        let quote = quoted.next()?;
        let value = quoted.as_str().split(quote).next()?;
        Some((value.len(), if value.contains('&') { NESTED_REFERENCES } else { 1 }))
    };
    let entities = text.split("<!ENTITY").skip(1).filter_map(size);
    let (longest, nested) =
        entities.fold((0, 1), |most, (bytes, nested)| (most.0.max(bytes), most.1.max(nested)));
    text.matches('&').count().saturating_mul(longest).saturating_mul(nested)
}

fn declared_encoding(file: &[u8]) -> Option<&'static Encoding> {
    let declaration = file.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
    let label = str::from_utf8(declaration).ok()?.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    // What could be read this far is not UTF-16, whatever it says.
    Encoding::for_label(label.as_bytes()).map(Encoding::output_encoding)
}

fn field(property: Node, name: &str) -> Option<String> {
    let Some(element) = property.children().find(|child| child.has_tag_name(name)) else {
        return property.attribute(name).map(String::from);
    };
    Some(element.children().filter(Node::is_text).filter_map(|text| text.text()).collect())
}

/// Replaces each `${name}` that `look_up` knows.
pub fn expand(value: &str, look_up: impl Fn(&str) -> Option<String>) -> String {
    let mut value = value.to_owned();
    for _ in 0..MAX_SUBSTITUTIONS {
        let known = value.match_indices("${").find_map(|(start, _)| {
            // Hadoop's names have no `$` either, which keeps the search linear.
            let rest = &value[start + 2..];
            let name = rest[..rest.find('$').unwrap_or(rest.len())].split_once('}')?.0;
            Some((start..start + name.len() + 3, look_up(name)?))
        });
        let Some((place, replacement)) = known else { break };
        value.replace_range(place, &replacement);
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(files: &[(&str, &str)]) -> io::Result<Keys> {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        read(folder.path())
    }

    #[test]
    fn a_site_is_read_as_people_write_it() {
        let core =
            "\u{feff}<?xml version=\"1.0\"?>\r\n<configuration xmlns:xi=\"http://www.w3.org/2001/XInclude\">
            <property><name> a </name><value>\r\n one<!-- old --> </value></property>
            <xi:include href=\"more.xml\"/><xi:include href=\"gone.xml\"><xi:fallback/></xi:include>
            </configuration>";
        let more = "<configuration><property name=\"b\" value=\"two\"/></configuration>";
        let keys = site(&[("core-site.xml", core), ("more.xml", more)]).unwrap();
        assert_eq!(keys, [("a".into(), "\n one ".into()), ("b".into(), "two".into())].into());
    }

    #[test]
    fn a_value_is_decoded_as_its_file_says_or_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: Vec<u8>| fs::write(&file, bytes).and_then(|()| read_configuration(file.path()));
        let text =
            |encoding| format!("<?xml version='1.0' encoding='{encoding}'?><property name='a' value='þ'/>");
        let latin = |text: String| text.chars().map(|character| character as u8).collect();
        let wide = "\u{feff}"
            .encode_utf16()
            .chain(text("UTF-16").encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [latin(text("ISO-8859-1")), wide, text("UTF-16").into()] {
            assert_eq!(read(bytes).unwrap()["a"], "þ");
        }
        assert!(read(latin(text("UTF-8"))).unwrap_err().to_string().contains("value of a is not UTF-8"));
    }

    #[test]
    fn broken_and_endless_files_are_named() {
        for text in ["<configuration>", "<configuration><include href=\"hdfs-site.xml\"/></configuration>"] {
            assert!(site(&[("hdfs-site.xml", text)]).unwrap_err().to_string().contains("hdfs-site.xml"));
        }
    }

    #[test]
    fn entities_are_replaced_unless_they_come_to_too_much() {
        let with_entities = |declarations: &str, value: &str| {
            let text = format!("<!DOCTYPE property [{declarations}]><property name='a' value='{value}'/>");
            site(&[("core-site.xml", &text)]).map_err(|error| error.to_string())
        };
        assert_eq!(with_entities("<!ENTITY x 'y'><!ENTITY z \"&x;&x;\">", "&z;!").unwrap()["a"], "yy!");
        let long = format!("<!ENTITY x '{}'>", "y".repeat(100_000));
        assert!(with_entities(&long, &"&x;".repeat(100_000)).unwrap_err().contains("over 256 MiB"));
        let tenfold = |level| format!("<!ENTITY e{} '{}'>", level + 1, format!("&e{level};").repeat(10));
        let nested = format!("<!ENTITY e0 'y'>{}", String::from_iter((0..9).map(tenfold)));
        assert!(with_entities(&nested, "&e9;").unwrap_err().contains("entity reference loop"));
    }

    #[test]
    fn variables_nest_and_unknown_ones_stay() {
        let look_up = |name: &str| match name {
            "a" => Some("${b}".into()),
            "b" => Some("x".into()),
            "loop" => Some("${loop}".into()),
            _ => None,
        };
        assert_eq!(expand("${c}/${a}/${loop}", look_up), "${c}/x/${loop}");
        let unclosed = "${".repeat(1 << 18);
        assert_eq!(expand(&format!("{unclosed}b}}"), look_up), format!("{}x", &unclosed[2..]));
    }
}
