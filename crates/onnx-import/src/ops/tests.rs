//! Holds every rule to its contract on operands that make no sense.

use kernel_graph::DType;

use super::{Context, entries};
use crate::fact::{Extent, Fact, Int, Number};
use crate::ir::{Attribute, Node, ValueId};

const INT_ATTRIBUTES: &str = "axis axes perm to dtype group group_size radix bits kernel_shape strides dilations pads \
    output_padding output_shape blocksize num_heads q_num_heads kv_num_heads v_num_heads k K N split starts ends start \
    end batch_dims keepdims ceil_mode transA transB transBatchA channels_last layout onesided inverse new_axis shape \
    allowzero hidden_size dilation pooled_shape ngram_indexes qkv_hidden_sizes quantize_axis gather_axis fmod";

fn any_int(random: &mut fastrand::Rng) -> i64 {
    match random.u8(..16) {
        0 => [i64::MAX, i64::MIN, 1 << 40][random.usize(..3)],
        1..4 => random.i64(-3..=0),
        _ => random.i64(1..=3),
    }
}

fn any_fact(random: &mut fastrand::Rng, rank: usize) -> Fact {
    let dtype = [DType::Int64, DType::Int64, DType::Float32, DType::UInt8][random.usize(..4)];
    let rank = if random.bool() {
        rank
    } else {
        random.usize(..3)
    };
    let fact = Fact::new(
        dtype,
        (0..rank).map(|_| Int::from(any_int(random)).clamp(0, 1 << 40)),
    );
    match random.u8(..16) {
        _ if fact.check().is_err() => Fact::new(dtype, [1 << 56]),
        0 => Fact::sequence(dtype, vec![fact; random.usize(..2)]),
        1..4 => fact,
        _ => fact.filled(|_| Some(Number::Int(any_int(random)))),
    }
}

fn any_attributes(random: &mut fastrand::Rng, rank: usize) -> Box<[(Box<str>, Attribute)]> {
    let equation = ["ij,jk->ik", "...i,i...", "ii", "i...j->...k", "é,->", ""][random.usize(..6)];
    let mut attributes = vec![("equation".into(), Attribute::Text(equation.into()))];
    for name in INT_ATTRIBUTES.split_whitespace() {
        if random.u8(..3) == 0 {
            let length = [1, rank, rank.saturating_sub(2)][random.usize(..3)];
            attributes.push((
                name.into(),
                Attribute::Ints((0..length).map(|_| any_int(random)).collect()),
            ));
        }
    }
    attributes.into()
}

#[test]
fn no_rule_panics_or_miscounts_elements() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..2000 {
        let rank = random.usize(..6);
        let facts: Vec<Option<Fact>> = (0..random.usize(..10))
            .map(|_| Some(any_fact(&mut random, rank)))
            .collect();
        let node = Node {
            id: 0,
            name: "node".into(),
            op_type: "".into(),
            domain: "".into(),
            module: "".into(),
            opset: random.i64(9..30),
            op_id: None,
            inputs: (0..facts.len() as u32)
                .map(|id| (random.u8(..12) > 0).then_some(ValueId(id)))
                .collect(),
            outputs: vec![None; random.usize(..3)].into(),
            attributes: any_attributes(&mut random, rank),
            bodies: [].into(),
        };
        let context = Context {
            node: &node,
            facts: &facts,
        };
        for op in super::FAMILIES.iter().flat_map(|(_, ops)| *ops) {
            let outputs = (op.rule)(&context).unwrap_or_default();
            for fact in outputs
                .iter()
                .filter(|fact| fact.extent != Extent::Open && fact.check().is_ok())
            {
                assert!(
                    fact.data
                        .as_ref()
                        .is_none_or(|data| data.len() as Int == fact.count()),
                    "{}",
                    op.names
                );
            }
        }
    }
}

#[test]
fn no_operator_has_two_entries() {
    let mut seen = hashbrown::HashSet::new();
    for (name, _) in entries() {
        assert!(seen.insert(name), "{name:?}");
    }
}
