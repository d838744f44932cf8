//! A command's header, as JSON and in binary.

use super::{Command, cursor::Cursor};
use crate::model::codec::Malformed;
use crate::model::{Error, ErrorCode, Result};
use serde::{Deserialize, Deserializer, de};
use smol_str::{SmolStr, ToSmolStr};
use std::fmt;

/// Far more than any request has. Each takes more memory than bytes.
const FIELDS_MAX: usize = 256;
/// By their number in a binary header.
const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS",
    "RUST", "NODE_JS",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonHeader {
    code: i32,
    language: Option<Loose>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    remark: Option<String>,
    ext_fields: Option<Fields>,
}

struct Fields(Vec<(SmolStr, SmolStr)>);

/// Text, for which the C++ client may write a bare number.
struct Loose(SmolStr);

#[inline]
pub fn read_json(bytes: &[u8]) -> Result<Command> {
    let JsonHeader { code, language, version, opaque, flag, remark, ext_fields } =
        serde_json::from_str(str::from_utf8(bytes).map_err(|_| Malformed::NotUtf8)?)
            .map_err(|cause| Error::new(ErrorCode::Malformed, format!("a header is wrong: {cause}")))?;
    let (language, fields) = (language.map(|it| it.0), ext_fields.map(|it| it.0));
    let (language, remark, fields) =
        (language.unwrap_or_default(), remark.unwrap_or_default(), fields.unwrap_or_default());
    Ok(Command { code, language, version, opaque, flag, remark, fields, ..Command::default() })
}

#[inline]
pub fn read_binary(bytes: &[u8]) -> Result<Command> {
    let mut input = Cursor(bytes);
    let (code, [language], version) = (input.u16()?.into(), input.array()?, input.u16()?.into());
    let language = SmolStr::new_static(LANGUAGES.get(usize::from(language)).unwrap_or(&"OTHER"));
    let (opaque, flag, remark) = (input.u32()? as i32, input.u32()? as i32, input.text::<4>()?.into());
    let (mut pairs, mut fields) = (Cursor(input.bytes::<4>()?), Vec::with_capacity(16));
    while !pairs.0.is_empty() {
        fields.push((pairs.text::<2>()?.into(), pairs.text::<4>()?.into()));
        check_count(&fields)?;
    }
    Ok(Command { code, language, version, opaque, flag, remark, fields, ..Command::default() })
}

fn check_count<T>(fields: &[T]) -> Result<()> {
    if fields.len() > FIELDS_MAX {
        Err(Error::over_limit("fields in a header", fields.len(), FIELDS_MAX))
    } else {
        Ok(())
    }
}

#[inline]
pub fn write_json(command: &Command, out: &mut Vec<u8>) {
    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Written<'a> {
        code: i32,
        #[serde(serialize_with = "as_map")]
        ext_fields: &'a [(SmolStr, SmolStr)],
        flag: i32,
        /// Old Java clients fail on a language that they do not know.
        language: &'static str,
        opaque: i32,
        #[serde(skip_serializing_if = "str::is_empty")]
        remark: &'a str,
        version: i32,
    }

    fn as_map<S: serde::Serializer>(fields: &[(SmolStr, SmolStr)], to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(fields.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }

    let Command { code, version, opaque, flag, ref remark, ref fields, .. } = *command;
    let header = Written { code, ext_fields: fields, flag, language: "JAVA", opaque, remark, version };
    serde_json::to_writer(out, &header).expect("memory takes every write");
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> de::Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of fields")
    }

    #[inline]
    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Loose(name), Loose(value))) = map.next_entry()? {
            self.0.push((name, value));
            check_count(&self.0).map_err(de::Error::custom)?;
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Loose {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self(SmolStr::default()))
    }
}

impl de::Visitor<'_> for Loose {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a number")
    }

    #[inline]
    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(Self(number.to_smolstr()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number.to_smolstr()))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Self, E> {
        Ok(Self(truth.to_smolstr()))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}
