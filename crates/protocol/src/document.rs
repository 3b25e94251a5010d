use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Code, Failure};

/// A `T` as MessagePack with named fields, so that either side may know more fields than the other.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Document<T>(pub Bytes, #[serde(skip)] PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Document<T> {
    pub fn new(value: &T) -> Self {
        let bytes = rmp_serde::to_vec_named(value).expect("plain data always encodes");
        Self::from_bytes(bytes.into())
    }

    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes, PhantomData)
    }

    pub fn read(&self) -> Result<T, Failure> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(&self.0[..]);
        reader.set_max_depth(32);
        T::deserialize(&mut reader).map_err(|error| {
            Failure::new(Code::Invalid, format!("a message could not be read: {error}"))
        })
    }
}

impl<T> Clone for Document<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

/// Shows no content, since a command holds its owner's environment.
impl<T> fmt::Debug for Document<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Document({} bytes)", self.0.len())
    }
}
