//! The macro that turns a field list into a struct with its encoding.

/// Declares messages. A field reads `name: Type [versions, tag N] = default`, where the brackets
/// and the default are optional and `versions` is a pattern. Tags must ascend.
macro_rules! messages {
    ($(struct $name:ident {
        $($field:ident: $type:ty $([$versions:pat $(, tag $tag:literal)?])? $(= $default:expr)?,)*
    })*) => {$(
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: first!($($default,)? Default::default()),)* }
            }
        }

        impl $crate::wire::Wire for $name {
            fn write(&self, writer: &mut $crate::wire::Writer) {
                $(if is_inline!(writer.version(), $($versions $(, $tag)?)?) {
                    self.$field.write(writer);
                })*
                writer.tagged_fields(&[$($($(
                    (matches!(writer.version(), $versions)
                        && self.$field != Self::default().$field)
                        .then_some(($tag, &self.$field)),
                )?)?)*]);
            }

            fn read(reader: &mut $crate::wire::Reader) -> Result<Self, $crate::DecodeError> {
                let mut message = Self::default();
                $(if is_inline!(reader.version(), $($versions $(, $tag)?)?) {
                    message.$field = $crate::wire::Wire::read(reader)?;
                })*
                reader.tagged_fields(&mut |_tag, _value| {
                    $($($(if _tag == $tag && matches!(_value.version(), $versions) {
                        message.$field = $crate::wire::Wire::read(_value)?;
                    })?)?)*
                    Ok(())
                })?;
                Ok(message)
            }
        }

        impl $crate::wire::Struct for $name {}

        #[cfg(test)]
        impl $crate::messages::tests::Sample for $name {
            fn sample(rng: &mut fastrand::Rng, version: i16) -> Self {
                let mut message = Self::default();
                $(if is_inline!(version, $($versions)?) {
                    message.$field = $crate::messages::tests::Sample::sample(rng, version);
                })*
                message
            }
        }
    )*};
}

macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

/// Whether a field is among the untagged ones of a version.
macro_rules! is_inline {
    ($version:expr,) => {
        true
    };
    ($version:expr, $versions:pat) => {
        matches!($version, $versions)
    };
    ($version:expr, $versions:pat, $tag:literal) => {
        false
    };
}
