//! What apps need to know of a topic's codecs.

use std::any::{Any, TypeId};
use std::sync::Arc;

use super::Topic;
use crate::Codec;

/// How a topic's keys become the bytes that choose their partition.
#[derive(Clone)]
pub struct KeyFormat {
    /// The codec's type, without its path.
    pub name: &'static str,
    /// The keys' type.
    pub key_type: TypeId,
    codec: Arc<dyn Any + Send + Sync>,
}

impl KeyFormat {
    /// The codec, if its keys are of the type `K`.
    pub fn codec<K: 'static>(&self) -> Option<Arc<dyn Codec<K>>> {
        self.codec.downcast_ref().cloned()
    }
}

/// What it takes to look rows up in a copy of a topic's bytes.
pub struct TableFormat<K, V> {
    /// The topic.
    pub name: Arc<str>,
    /// The codec of its keys.
    pub key: Arc<dyn Codec<K>>,
    /// The codec of its values.
    pub value: Arc<dyn Codec<V>>,
    /// Whether it is one topic, with a codec for its keys.
    pub is_table: bool,
}

/// The format of `topic`.
pub fn table_format<K, V>(topic: &Topic<K, V>) -> TableFormat<K, V> {
    let Topic { selector, format, .. } = topic;
    let (key, value) = (format.key.clone(), format.value.clone());
    let is_table = format.has_keys && !selector.is_pattern();
    TableFormat { name: selector.text().clone(), key, value, is_table }
}

impl<K: 'static, V> Topic<K, V> {
    pub(super) fn key_format(&self) -> KeyFormat {
        let path = self.format.key_codec_name.split('<').next().unwrap_or_default();
        let name = path.rsplit("::").next().unwrap_or_default();
        KeyFormat { name, key_type: TypeId::of::<K>(), codec: Arc::new(self.format.key.clone()) }
    }
}
