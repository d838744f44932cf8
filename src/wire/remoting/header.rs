//! A command's header, as JSON and in binary.

use super::{Command, Fields, cursor::Cursor};
use crate::model::codec::Malformed;
use crate::model::{Error, ErrorCode, Result};
use serde::de::{self, DeserializeSeed, IgnoredAny};
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;
use std::fmt;

/// Far more than any request has. Each takes more memory than bytes.
const FIELDS_MAX: usize = 256;
/// By their number in a binary header.
const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS",
    "RUST", "NODE_JS",
];

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Key {
    Code,
    Language,
    Version,
    Opaque,
    Flag,
    Remark,
    ExtFields,
    #[serde(other)]
    Other,
}

/// These read into a command where it lies: one is too large to be passed from visitor to visitor for each send.
struct IntoCommand<'a>(&'a mut Command);
struct IntoFields<'a>(&'a mut Fields);
/// Takes text, for which the C++ client may write a bare number.
struct Loose<F>(F);

#[inline]
pub fn read_json(bytes: &[u8], command: &mut Command) -> Result<()> {
    let mut input =
        serde_json::Deserializer::from_str(str::from_utf8(bytes).map_err(|_| Malformed::NotUtf8)?);
    let read = input.deserialize_map(IntoCommand(command)).and_then(|()| input.end());
    read.map_err(|cause| Error::new(ErrorCode::Malformed, format!("a header is wrong: {cause}")))
}

#[inline]
pub fn read_binary(bytes: &[u8], command: &mut Command) -> Result<()> {
    let mut input = Cursor(bytes);
    let (code, [language], version) = (input.u16()?, input.array()?, input.u16()?);
    (command.code, command.version) = (code.into(), version.into());
    command.language = SmolStr::new_static(LANGUAGES.get(usize::from(language)).unwrap_or(&"OTHER"));
    (command.opaque, command.flag, command.remark) =
        (input.u32()? as i32, input.u32()? as i32, input.text::<4>()?.into());
    let mut pairs = Cursor(input.bytes::<4>()?);
    while !pairs.0.is_empty() {
        command.fields.push(pairs.text::<2>()?, pairs.text::<4>()?);
        check_count(&command.fields)?;
    }
    Ok(())
}

#[inline]
fn check_count(fields: &Fields) -> Result<()> {
    match fields.count() {
        ..=FIELDS_MAX => Ok(()),
        count => Err(Error::over_limit("fields in a header", count, FIELDS_MAX)),
    }
}

#[inline]
pub fn write_json(command: &Command, out: &mut Vec<u8>) {
    let number = |before: &str, number: i32, out: &mut Vec<u8>| {
        out.extend_from_slice(before.as_bytes());
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    };
    let escaped =
        |text: &str, out: &mut Vec<u8>| serde_json::to_writer(out, text).expect("memory takes every write");
    // One look at all of the fields costs less than one at each, and those of most replies are plain.
    let is_plain = command
        .fields
        .text()
        .bytes()
        .fold(true, |all, byte| all & (byte >= b' ') & (byte != b'"') & (byte != b'\\'));
    number(r#"{"code":"#, command.code, out);
    out.extend_from_slice(br#","extFields":{"#);
    for (name, value) in command.fields.iter() {
        for (text, end) in [(name, b':'), (value, b',')] {
            if is_plain {
                out.push(b'"');
                out.extend_from_slice(text.as_bytes());
                out.push(b'"');
            } else {
                escaped(text, out);
            }
            out.push(end);
        }
    }
    out.pop_if(|last| *last == b',');
    number(r#"},"flag":"#, command.flag, out);
    // Old Java clients fail on a language that they do not know.
    number(r#","language":"JAVA","opaque":"#, command.opaque, out);
    if !command.remark.is_empty() {
        out.extend_from_slice(br#","remark":"#);
        escaped(&command.remark, out);
    }
    number(r#","version":"#, command.version, out);
    out.push(b'}');
}

impl<'de> de::Visitor<'de> for IntoCommand<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a header")
    }

    #[inline]
    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (Self(command), mut code) = (self, None);
        while let Some(key) = map.next_key()? {
            match key {
                Key::Code => code = Some(map.next_value()?),
                Key::Language => map.next_value_seed(Loose(|text: &str| command.language = text.into()))?,
                Key::Version => command.version = map.next_value()?,
                Key::Opaque => command.opaque = map.next_value()?,
                Key::Flag => command.flag = map.next_value()?,
                Key::Remark => map.next_value_seed(Loose(|text: &str| command.remark = text.into()))?,
                Key::ExtFields => map.next_value_seed(IntoFields(&mut command.fields))?,
                Key::Other => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        command.code = code.ok_or_else(|| de::Error::missing_field("code"))?;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for IntoFields<'_> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for IntoFields<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of fields")
    }

    #[inline]
    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(fields) = self;
        while map.next_key_seed(Loose(|name: &str| fields.begin(name)))?.is_some() {
            map.next_value_seed(Loose(|value: &str| fields.value().push_str(value)))?;
            fields.end();
            check_count(fields).map_err(de::Error::custom)?;
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

impl<'de, F: FnOnce(&str)> DeserializeSeed<'de> for Loose<F> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<F: FnOnce(&str)> de::Visitor<'_> for Loose<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a number")
    }

    #[inline]
    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.0(text);
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<(), E> {
        self.visit_str(&truth.to_string())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
