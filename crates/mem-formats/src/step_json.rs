//! A step of a plan's schedule: a kernel's name, or an object such as `{"store": "t"}`.

use std::fmt;

use kernel_graph::{Graph, KernelId, Move, Step};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::json::lookup;

#[derive(Debug, PartialEq)]
pub(crate) struct StepRecord {
    pub(crate) kind: Option<Move>,
    /// Of the tensor that moves, or else of the kernel.
    pub(crate) name: String,
}

impl StepRecord {
    /// The step that a kernel of an unrolled graph stands for.
    pub(crate) fn of(unrolled: &Graph, id: KernelId) -> Self {
        let kernel = &unrolled[id];
        let name = match kernel.moves() {
            Some((_, tensor)) => unrolled.given_name(tensor),
            None => unrolled[kernel.repeat_of().unwrap_or(id)].name(),
        };
        Self {
            kind: kernel.moves().map(|(kind, _)| kind),
            name: name.into(),
        }
    }

    /// A move may name its tensor by any view.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind && (self.kind.is_some() || self.name == other.name)
    }

    pub(crate) fn to_step(&self, graph: &Graph) -> Option<Step> {
        Some(match self.kind {
            Some(kind) => Step::Move(kind, graph.tensor_named(&self.name)?),
            None => Step::Run(graph.kernel_named(&self.name)?),
        })
    }
}

impl Serialize for StepRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.kind {
            Some(kind) => serializer.collect_map([(kind.name(), &self.name)]),
            None => serializer.serialize_str(&self.name),
        }
    }
}

impl<'de> Deserialize<'de> for StepRecord {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StepVisitor)
    }
}

struct StepVisitor;

impl<'de> Visitor<'de> for StepVisitor {
    type Value = StepRecord;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a kernel's name, or one move such as {"store": "a tensor's name"}"#)
    }

    fn visit_str<E>(self, name: &str) -> Result<StepRecord, E> {
        let name = name.into();
        Ok(StepRecord { kind: None, name })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<StepRecord, A::Error> {
        let Some((verb, name)) = map.next_entry::<String, String>()? else {
            return Err(de::Error::custom("this step is empty; remove it"));
        };
        if map.next_key::<IgnoredAny>()?.is_some() {
            return Err(de::Error::custom(
                "this step has several moves; give each its own",
            ));
        }
        let kinds = [Move::Store, Move::Free, Move::Load].map(|kind| (kind.name(), kind));
        let kind = Some(lookup(&verb, kinds.into_iter()).map_err(de::Error::custom)?);
        Ok(StepRecord { kind, name })
    }
}
