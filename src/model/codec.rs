//! The binary encoding shared by the protocol, the log and checkpoints.
//!
//! Integers are little-endian and of fixed width. Text, bytes and lists start with a `u32` length. A
//! struct is its fields in order; an option is a `bool` and then its value, if any; an enum is a `u8` tag and then that variant's fields.

use super::Error;
use bytes::{BufMut, Bytes, BytesMut};
use smallvec::SmallVec;
use std::ops::Range;

/// Why bytes could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The input is too short.
    #[error("the data ends in the middle of a field")]
    Truncated,
    /// The input is too long.
    #[error("{0} bytes follow the last field")]
    Trailing(usize),
    /// Text is not UTF-8.
    #[error("text is not valid UTF-8")]
    NotUtf8,
    /// An enum's tag names no variant.
    #[error("unknown {of} {tag}")]
    UnknownTag {
        /// The enum.
        of: &'static str,
        /// The tag found.
        tag: u8,
    },
    /// The value is readable but not allowed.
    #[error(transparent)]
    Refused(#[from] Error),
}

/// Where encoded bytes go.
pub trait Sink {
    /// Appends a copy of `bytes`.
    fn put(&mut self, bytes: &[u8]);

    /// Appends `bytes`, by reference if the sink can.
    #[inline]
    fn put_shared(&mut self, bytes: &Bytes) {
        self.put(bytes);
    }
}

macro_rules! sinks {
    ($($buffer:ty),*) => {$(
        impl Sink for $buffer {
            #[inline]
            fn put(&mut self, bytes: &[u8]) {
                self.put_slice(bytes);
            }
        }
    )*};
}
sinks!(Vec<u8>, BytesMut, &mut [u8]);

/// A value that can be written.
pub trait Encode {
    /// Appends the encoding to `out`.
    fn encode(&self, out: &mut impl Sink);

    /// The encoding on its own.
    fn encoded(&self) -> Bytes {
        let mut out = Vec::new();
        self.encode(&mut out);
        out.into()
    }
}

/// A value that can be read from untrusted bytes.
pub trait Decode: Sized {
    /// Reads one value and leaves `input` after it.
    fn decode(input: &mut Reader) -> Result<Self, Malformed>;
}

/// A cursor over encoded bytes.
pub struct Reader<'a> {
    rest: &'a [u8],
    /// The buffer that `rest` lies in, if decoded [`Bytes`] may share it.
    source: Option<&'a Bytes>,
}

impl<'a> Reader<'a> {
    /// Reads from `bytes`. Decoded [`Bytes`] are copies.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, source: None }
    }

    /// Reads from `bytes`. Decoded [`Bytes`] share its buffer.
    #[inline]
    pub fn sharing(bytes: &'a Bytes) -> Self {
        Self { rest: bytes, source: Some(bytes) }
    }

    /// The next value.
    #[inline]
    pub fn read<T: Decode>(&mut self) -> Result<T, Malformed> {
        T::decode(self)
    }

    /// The next value, which must use up the input.
    #[inline]
    pub fn read_last<T: Decode>(mut self) -> Result<T, Malformed> {
        let value = self.read()?;
        if self.rest.is_empty() { Ok(value) } else { Err(Malformed::Trailing(self.rest.len())) }
    }

    /// The next `length` bytes.
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..length).ok_or(Malformed::Truncated)
    }

    /// Bytes that follow their `u32` length.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length: u32 = self.read()?;
        self.take(length as usize)
    }

    /// Text that follows its `u32` length.
    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed::NotUtf8)
    }

    /// What has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Encode for $integer {
            #[inline]
            fn encode(&self, out: &mut impl Sink) {
                out.put(&self.to_le_bytes());
            }
        }

        impl Decode for $integer {
            #[inline]
            fn decode(input: &mut Reader) -> Result<Self, Malformed> {
                let (bytes, rest) = input.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
                input.rest = rest;
                Ok(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, u128);

impl Encode for bool {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        u8::from(*self).encode(out);
    }
}

impl Decode for bool {
    #[inline]
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        Ok(input.read::<u8>()? != 0)
    }
}

impl Encode for str {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        (self.len() as u32).encode(out);
        out.put(self.as_bytes());
    }
}

impl Encode for String {
    fn encode(&self, out: &mut impl Sink) {
        self.as_str().encode(out);
    }
}

impl Decode for String {
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        input.text().map(str::to_owned)
    }
}

impl Encode for Bytes {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        (self.len() as u32).encode(out);
        out.put_shared(self);
    }
}

impl Decode for Bytes {
    #[inline]
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        let bytes = input.bytes()?;
        Ok(input.source.map_or_else(|| Self::copy_from_slice(bytes), |source| source.slice_ref(bytes)))
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty,)*) => {$(
        impl<T: Encode, $($generics)*> Encode for $list {
            #[inline]
            fn encode(&self, out: &mut impl Sink) {
                (self.len() as u32).encode(out);
                self.iter().for_each(|item| item.encode(out));
            }
        }

        impl<T: Decode, $($generics)*> Decode for $list {
            #[inline]
            fn decode(input: &mut Reader) -> Result<Self, Malformed> {
                // Item by item, so that a false count cannot size an allocation.
                let mut list = Self::new();
                for _ in 0..input.read::<u32>()? {
                    list.push(input.read()?);
                }
                Ok(list)
            }
        }
    )*};
}
lists!([] Vec<T>, [const N: usize] SmallVec<[T; N]>,);

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        self.is_some().encode(out);
        self.iter().for_each(|value| value.encode(out));
    }
}

impl<T: Decode> Decode for Option<T> {
    #[inline]
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        input.read::<bool>()?.then(|| input.read()).transpose()
    }
}

impl Encode for Range<u64> {
    fn encode(&self, out: &mut impl Sink) {
        (self.start, self.end).encode(out);
    }
}

impl Decode for Range<u64> {
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        Ok(input.read()?..input.read()?)
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn encode(&self, out: &mut impl Sink) {
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl<A: Decode, B: Decode> Decode for (A, B) {
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        Ok((input.read()?, input.read()?))
    }
}

/// Declares structs and enums whose encoding follows their declaration.
macro_rules! encoded {
    () => {};
    (
        $(#[$meta:meta])* $vis:vis struct $name:ident($field_vis:vis $inner:ty);
        $($rest:tt)*
    ) => {
        $(#[$meta])* $vis struct $name($field_vis $inner);

        impl $crate::model::codec::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut impl $crate::model::codec::Sink) {
                $crate::model::codec::Encode::encode(&self.0, out);
            }
        }

        impl $crate::model::codec::Decode for $name {
            #[inline]
            fn decode(input: &mut $crate::model::codec::Reader) -> std::result::Result<Self, $crate::model::codec::Malformed> {
                input.read().map(Self)
            }
        }

        $crate::model::codec::encoded! { $($rest)* }
    };
    (
        $(#[$meta:meta])* $vis:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
        }
        $($rest:tt)*
    ) => {
        $(#[$meta])* $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type,)* }

        impl $crate::model::codec::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut impl $crate::model::codec::Sink) {
                $($crate::model::codec::Encode::encode(&self.$field, out);)*
            }
        }

        impl $crate::model::codec::Decode for $name {
            #[inline]
            fn decode(input: &mut $crate::model::codec::Reader) -> std::result::Result<Self, $crate::model::codec::Malformed> {
                Ok(Self { $($field: input.read()?,)* })
            }
        }

        $crate::model::codec::encoded! { $($rest)* }
    };
    (
        $(#[$meta:meta])* $vis:vis enum $name:ident {
            $(
                $(#[$variant_meta:meta])* $variant:ident
                $(($value:ident: $value_type:ty))?
                $({ $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? })?
                = $tag:literal,
            )*
        }
        $($rest:tt)*
    ) => {
        $(#[$meta])* $vis enum $name {
            $($(#[$variant_meta])* $variant $(($value_type))? $({ $($(#[$field_meta])* $field: $type),* })?,)*
        }

        impl $crate::model::codec::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut impl $crate::model::codec::Sink) {
                match self {
                    $(Self::$variant $(($value))? $({ $($field),* })? => {
                        out.put(&[$tag]);
                        $($crate::model::codec::Encode::encode($value, out);)?
                        $($($crate::model::codec::Encode::encode($field, out);)*)?
                    })*
                }
            }
        }

        impl $crate::model::codec::Decode for $name {
            #[inline]
            fn decode(input: &mut $crate::model::codec::Reader) -> std::result::Result<Self, $crate::model::codec::Malformed> {
                match input.read::<u8>()? {
                    $($tag => Ok(Self::$variant $((input.read::<$value_type>()?))? $({ $($field: input.read()?),* })?),)*
                    tag => Err($crate::model::codec::Malformed::UnknownTag { of: stringify!($name), tag }),
                }
            }
        }

        $crate::model::codec::encoded! { $($rest)* }
    };
}
pub(crate) use encoded;

#[cfg(test)]
mod tests {
    use super::*;

    encoded! {
        #[derive(Debug, PartialEq)]
        enum Shape {
            Dot = 1,
            Path(points: Vec<u16>) = 2,
            Label { text: String, bold: bool } = 7,
        }
    }

    #[test]
    fn the_encoding_follows_the_declaration() {
        let shape = Shape::Label { text: "hi".into(), bold: true };
        assert_eq!(shape.encoded(), [7, 2, 0, 0, 0, b'h', b'i', 1][..]);
        for shape in [Shape::Dot, Shape::Path(vec![1, 513]), shape] {
            assert_eq!(Reader::new(&shape.encoded()).read_last(), Ok(shape));
        }
    }

    #[test]
    fn bad_input_is_named() {
        let decode = |bytes: &[u8]| Reader::new(bytes).read_last::<Shape>().unwrap_err();
        assert_eq!(decode(&[2, 255, 255, 255, 255, 0]), Malformed::Truncated);
        assert_eq!(decode(&[1, 0]), Malformed::Trailing(1));
        assert_eq!(decode(&[7, 1, 0, 0, 0, 255, 0]), Malformed::NotUtf8);
        assert_eq!(decode(&[9]), Malformed::UnknownTag { of: "Shape", tag: 9 });
    }
}
