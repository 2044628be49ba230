//! Reads keys back. The `memcomparable` crate's own reader panics on bytes that are cut short, and
//! asks types such as `Timestamp` for a form that its writer did not give them.

use millstream_core::BoxError;
use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, IntoDeserializer, Visitor};

/// Bounds recursion over bytes that were written for another type.
const MAX_DEPTH: u32 = 128;

/// Takes a key off the front of `bytes`.
pub(crate) fn take_key<K: DeserializeOwned>(bytes: &mut &[u8]) -> Result<K, BoxError> {
    let mut reader = Reader { bytes, depth: 0 };
    let key = K::deserialize(&mut reader).map_err(misfit)?;
    *bytes = reader.bytes;
    Ok(key)
}

/// Reads a key from all of `bytes`.
pub(crate) fn read_key<K: DeserializeOwned>(mut bytes: &[u8]) -> Result<K, BoxError> {
    let key = take_key(&mut bytes)?;
    if bytes.is_empty() { Ok(key) } else { Err(misfit(Error::custom("it is too long"))) }
}

fn misfit(cause: Error) -> BoxError {
    format!("a stored key does not fit the key's type: {cause}; rename the state to start afresh")
        .into()
}

struct Reader<'a> {
    bytes: &'a [u8],
    depth: u32,
}

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (taken, rest) =
            self.bytes.split_first_chunk().ok_or_else(|| Error::custom("it is too short"))?;
        self.bytes = rest;
        Ok(*taken)
    }

    fn flag(&mut self) -> Result<bool, Error> {
        match self.take()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(Error::custom("a byte is neither 0 nor 1")),
        }
    }

    /// Bytes come in groups of eight, each followed by how many count, or 9 if more follow.
    fn groups(&mut self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let mut has_more = self.flag()?;
        while has_more {
            let [group @ .., count @ 1..=9] = self.take::<9>()? else {
                return Err(Error::custom("a string is malformed"));
            };
            bytes.extend_from_slice(&group[..usize::from(count.min(8))]);
            has_more = count == 9;
        }
        Ok(bytes)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.depth == MAX_DEPTH {
            return Err(Error::custom("it is nested too deeply"));
        }
        self.depth += 1;
        read(self).inspect(|_| self.depth -= 1)
    }
}

/// An integer is big-endian, with its sign bit flipped.
macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(<$type>::from_be_bytes(self.take()?) ^ <$type>::MIN)
        }
    )*};
}

/// A positive float has its sign bit flipped, and a negative one every bit.
macro_rules! floats {
    ($($method:ident $visit:ident $type:ty, $bits:ty);*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let (bits, sign) = (<$bits>::from_be_bytes(self.take()?), !(<$bits>::MAX >> 1));
            visitor.$visit(<$type>::from_bits(if bits & sign == 0 { !bits } else { bits ^ sign }))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'_> {
    type Error = Error;

    integers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128,
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128
    );
    floats!(deserialize_f32 visit_f32 f32, u32; deserialize_f64 visit_f64 f64, u64);
    serde::forward_to_deserialize_any!(map identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a key is stored by position, so it cannot be untagged or hold a map"))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.flag()?)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_char(u32::from_be_bytes(self.take()?).try_into().map_err(Error::custom)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(String::from_utf8(self.groups()?).map_err(Error::custom)?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_byte_buf(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_byte_buf(self.groups()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.flag()? { self.nested(|it| visitor.visit_some(it)) } else { visitor.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.nested(|reader| visitor.visit_seq(Elements { reader, left: None }))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.nested(|reader| visitor.visit_seq(Elements { reader, left: Some(len) }))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.nested(|reader| visitor.visit_enum(reader))
    }
}

struct Elements<'r, 'a> {
    reader: &'r mut Reader<'a>,
    /// `None` for a sequence, which has a flag before each element and after the last.
    left: Option<usize>,
}

impl<'de> de::SeqAccess<'de> for Elements<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let has_next = match &mut self.left {
            Some(left) => left.checked_sub(1).map(|fewer| *left = fewer).is_some(),
            None => self.reader.flag()?,
        };
        has_next.then(|| seed.deserialize(&mut *self.reader)).transpose()
    }
}

impl<'de> de::EnumAccess<'de> for &mut Reader<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        let [index] = self.take()?;
        Ok((
            seed.deserialize(IntoDeserializer::<Error>::into_deserializer(u32::from(index)))?,
            self,
        ))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Reader<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self, fields.len(), visitor)
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use millstream_log::Timestamp;
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Kind {
        Plain,
        Wrapped(Option<char>),
        Named { at: Timestamp, from: IpAddr, id: uuid::Uuid },
    }

    type Everything = (Vec<Kind>, [String; 3], (i8, u16, i128, bool, ()), (f32, f64));

    #[test]
    fn every_kind_of_key_reads_back_and_none_that_is_cut_short() {
        let (at, from) = (Timestamp::from_millis(-7), [10, 0, 0, 1].into());
        let named = Kind::Named { at, from, id: uuid::Uuid::from_u128(9) };
        let key: Everything = (
            vec![Kind::Plain, Kind::Wrapped(Some('é')), Kind::Wrapped(None), named],
            ["", "8\0 bytes", "more than eight"].map(str::to_owned),
            (-3, 500, i128::MIN, true, ()),
            (-1.5, 2.25),
        );
        let bytes = memcomparable::to_vec(&key).unwrap();
        assert_eq!(read_key::<Everything>(&bytes).unwrap(), key);
        assert!((0..bytes.len()).all(|end| read_key::<Everything>(&bytes[..end]).is_err()));
        assert!(read_key::<u8>(&[1, 2]).is_err());
    }
}
