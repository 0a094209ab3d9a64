use datadump::{DataType, Statistics};
use half::{bf16, f16};

type Encode = fn(f64) -> (Vec<u8>, f64);

/// Each type with what it stores for a value, and the value that this stands for.
const TYPES: [(DataType, Encode); 7] = [
    (DataType::FLOAT32, |value| {
        ((value as f32).to_le_bytes().into(), (value as f32).into())
    }),
    (DataType::FLOAT64, |value| {
        (value.to_le_bytes().into(), value)
    }),
    (DataType::FLOAT16, |value| {
        (
            f16::from_f64(value).to_le_bytes().into(),
            f16::from_f64(value).into(),
        )
    }),
    (DataType::BFLOAT16, |value| {
        (
            bf16::from_f64(value).to_le_bytes().into(),
            bf16::from_f64(value).into(),
        )
    }),
    (DataType::INT8, |value| {
        ((value as i8).to_le_bytes().into(), (value as i8).into())
    }),
    (DataType::UINT16, |value| {
        ((value as u16).to_le_bytes().into(), (value as u16).into())
    }),
    (DataType::INT32, |value| {
        ((value as i32).to_le_bytes().into(), (value as i32).into())
    }),
];

#[test]
fn one_pass_equals_a_pass_for_each_figure() {
    let mut rng = fastrand::Rng::with_seed(4);
    let specials = [
        0.0,
        -0.0,
        65504.0,
        -65504.0,
        3e38,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    for round in 0..210 {
        let (data_type, encode) = TYPES[round % TYPES.len()];
        let mut values: Vec<_> = (0..rng.usize(1..3000))
            .map(|_| rng.f64() * 200.0 - 100.0)
            .collect();
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..values.len());
            values[at] = specials[rng.usize(..specials.len())];
        }
        let (bytes, values): (Vec<_>, Vec<_>) = values.into_iter().map(encode).unzip();
        let (head, tail) = bytes.split_at(rng.usize(..bytes.len()));
        let mut got = Statistics::of(data_type, &head.concat()).unwrap();
        got.push(&tail.concat());

        let count =
            |test: fn(f64) -> bool| values.iter().filter(|&&value| test(value)).count() as u64;
        let saturated = if data_type == DataType::FLOAT16 {
            count(|x| x.abs() == 65504.0)
        } else {
            0
        };
        assert_eq!(
            [
                got.negative,
                got.positive,
                got.zero(),
                got.nan,
                got.positive_infinity,
                got.negative_infinity,
                got.saturated
            ],
            [
                count(|x| x < 0.0),
                count(|x| x > 0.0),
                count(|x| x == 0.0),
                count(f64::is_nan),
                count(|x| x == f64::INFINITY),
                count(|x| x == f64::NEG_INFINITY),
                saturated
            ]
        );
        let extreme = |pick: fn(f64, f64) -> f64| {
            if got.nan > 0 {
                f64::NAN
            } else {
                values.iter().copied().reduce(pick).unwrap()
            }
        };
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let norm = values.iter().map(|x| x * x).sum::<f64>().sqrt();
        for (got, expected) in [
            (got.max(), extreme(f64::max)),
            (got.min(), extreme(f64::min)),
            (got.mean(), mean),
            (got.l2_norm(), norm),
        ] {
            let close = got == expected
                || (got - expected).abs() <= 1e-9 * expected.abs().clamp(1.0, f64::MAX);
            assert!(
                close || got.is_nan() && expected.is_nan(),
                "{data_type}: {got}, not {expected}"
            );
        }
    }
}

#[test]
fn eight_bit_floats_have_their_published_extremes() {
    let all: Vec<u8> = (0..=255).collect();
    let cases = [
        (DataType::FLOAT8_E4M3FN, (-448.0, 448.0), 2, 0),
        (DataType::FLOAT8_E5M2, (-57344.0, 57344.0), 6, 1),
        (
            DataType::FLOAT8_E8M0,
            (2_f64.powi(-127), 2_f64.powi(127)),
            1,
            0,
        ),
        (DataType::HIFLOAT8, (-32768.0, 32768.0), 1, 1),
    ];
    for (data_type, range, nan, infinity) in cases {
        let got = Statistics::of(data_type, &all).unwrap();
        assert_eq!(
            (got.finite_range(), got.nan, got.positive_infinity),
            (Some(range), nan, infinity),
            "{data_type}"
        );
    }
}

#[test]
fn every_16_bit_float_counts_in_any_lane_and_beside_either_sign() {
    type Decode = fn(u16) -> f64;
    let types: [(DataType, Decode); 2] = [
        (DataType::FLOAT16, |bits| f16::from_bits(bits).into()),
        (DataType::BFLOAT16, |bits| bf16::from_bits(bits).into()),
    ];
    for (data_type, decode) in types {
        for bits in 0..=u16::MAX {
            let other = [0, 0x8000, 0x3C00, 0xBC00, bits][usize::from(bits) % 5];
            let mut vector = [other; 16];
            vector[usize::from(bits) % 16] = bits;
            let got =
                Statistics::of(data_type, vector.map(u16::to_le_bytes).as_flattened()).unwrap();
            let (value, other) = (decode(bits), decode(other));
            if value.is_nan() {
                assert!(got.nan > 0 && got.mean().is_nan(), "{bits:#x}");
                continue;
            }
            assert_eq!(
                [got.min(), got.max()],
                [value.min(other), value.max(other)],
                "{bits:#x}"
            );
            let negative = u64::from(value < 0.0) + 15 * u64::from(other < 0.0);
            let positive = u64::from(value > 0.0) + 15 * u64::from(other > 0.0);
            assert_eq!(
                [got.negative, got.positive],
                [negative, positive],
                "{bits:#x}"
            );
            if other == 0.0 {
                assert_eq!(
                    [got.mean(), got.l2_norm()],
                    [value / 16.0, value.abs()],
                    "{bits:#x}"
                );
            }
        }
    }
}
