//! What a dry run finds of a served model.

use serde::Deserialize;

/// What one rank keeps of a layer, for one sequence.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Layer {
    pub(super) token_bytes: u64,
    /// The state of a recurrent layer.
    pub(super) fixed_bytes: u64,
    pub(super) window: Option<u64>,
}

/// What a dry run finds of a served model, on one rank.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Served {
    pub(super) layers: Vec<Layer>,
    pub(super) weight_bytes: u64,
    pub(super) attention_heads: Option<u64>,
    pub(super) longest_context: Option<u64>,
    pub(super) dtype: String,
}

impl Served {
    pub(super) fn sequence_bytes(&self, tokens: u64) -> u64 {
        let of = |layer: &Layer| {
            layer
                .token_bytes
                .saturating_mul(tokens.min(layer.window.unwrap_or(tokens)))
                .saturating_add(layer.fixed_bytes)
        };
        self.layers.iter().map(of).fold(0, u64::saturating_add)
    }

    pub(super) fn divides_among(&self, ranks: u64) -> bool {
        self.attention_heads
            .is_none_or(|heads| heads.is_multiple_of(ranks))
    }

    /// The longest sequence that `bytes` hold.
    pub(super) fn longest_within(&self, bytes: u64, most: u64) -> u64 {
        (0..u64::BITS).rev().fold(0, |found, bit| {
            let more = found | 1 << bit;
            if more <= most && self.sequence_bytes(more) <= bytes {
                more
            } else {
                found
            }
        })
    }
}
