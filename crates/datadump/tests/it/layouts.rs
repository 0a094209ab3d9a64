//! The conversions against index formulas, element by element.

use datadump::analysis::{Options, scan};
use datadump::read::DumpFile;
use datadump::{DataType, Format, HostOrder, Layout, LayoutError, TensorDesc};

use crate::files::{bytes_of, write_dump};

/// A tensor, and the device index of each of its host elements in NCHW order.
pub(crate) struct Case {
    pub(crate) desc: TensorDesc,
    pub(crate) groups: u64,
    places: Vec<u64>,
}

const FORMATS: [Format; 10] = [
    Format::NC1HWC0,
    Format::NC1HWC0_C04,
    Format::NDC1HWC0,
    Format::FRACTAL_Z,
    Format::FRACTAL_Z_3D,
    Format::FRACTAL_NZ,
    Format::C1HWNCOC0,
    Format::FRACTAL_Z_C04,
    Format::NHWC,
    Format::HWCN,
];

fn lcm(a: u64, b: u64) -> u64 {
    (1..)
        .map(|times| a * times)
        .find(|multiple| multiple % b == 0)
        .unwrap()
}

impl Case {
    pub(crate) fn new(
        format: Format,
        [ns, cs, ds, hs, ws]: [u64; 5],
        unit: u64,
        groups: u64,
    ) -> Self {
        let unit = if format == Format::NC1HWC0_C04 {
            4
        } else {
            unit
        };
        let c1s = cs.div_ceil(unit);
        let n1s = ns.div_ceil(16);
        let np = ns.next_multiple_of(16);
        let m = ns / groups;
        let shared = lcm(lcm(cs, 16) / cs, lcm(m, 16) / m).min(groups);
        let gc1s = (shared * cs).div_ceil(16);
        let gnp = (shared * m).next_multiple_of(16);
        let image = vec![ns, cs, hs, ws];
        let volume = vec![ns, cs, ds, hs, ws];
        let (host, device) = match format {
            Format::NC1HWC0 | Format::NC1HWC0_C04 => (image, vec![ns, c1s, hs, ws, unit]),
            Format::NDC1HWC0 => (volume, vec![ns, ds, c1s, hs, ws, unit]),
            Format::FRACTAL_Z if groups > 1 => (
                image,
                vec![groups.div_ceil(shared) * gc1s * hs * ws, gnp / 16, 16, 16],
            ),
            Format::FRACTAL_Z => (image, vec![c1s * hs * ws, n1s, 16, unit]),
            Format::FRACTAL_Z_3D => (volume, vec![ds * c1s * hs * ws, n1s, 16, unit]),
            Format::FRACTAL_NZ => (vec![ds, ns, cs], vec![ds, c1s, n1s, 16, unit]),
            Format::C1HWNCOC0 => (image, vec![c1s, hs, ws, ns, unit, unit]),
            Format::FRACTAL_Z_C04 => (image, vec![(4 * hs * ws).div_ceil(16), n1s, 16, 16]),
            Format::NHWC => (image, vec![ns, hs, ws, cs]),
            _ => (image, vec![hs, ws, cs, ns]),
        };
        let place = |position: u64| {
            let coordinate =
                |dim: usize| position / host[dim + 1..].iter().product::<u64>() % host[dim];
            let [n, c, d, h, w] = match (0..host.len()).map(coordinate).collect::<Vec<_>>()[..] {
                [d, n, c] => [n, c, d, 0, 0],
                [n, c, h, w] => [n, c, 0, h, w],
                ref all => all.try_into().unwrap(),
            };
            let c1 = c / unit;
            let c0 = c % unit;
            match format {
                Format::NC1HWC0 | Format::NC1HWC0_C04 => {
                    (((n * c1s + c1) * hs + h) * ws + w) * unit + c0
                }
                Format::NDC1HWC0 => ((((n * ds + d) * c1s + c1) * hs + h) * ws + w) * unit + c0,
                Format::FRACTAL_Z if groups > 1 => {
                    let g = n / m;
                    let e = n / m % shared;
                    let ci = e * cs + c;
                    let co = e * m + n % m;
                    ((((g / shared * gc1s + ci / 16) * hs + h) * ws + w) * gnp + co) * 16 + ci % 16
                }
                Format::FRACTAL_Z | Format::FRACTAL_Z_3D => {
                    ((((d * c1s + c1) * hs + h) * ws + w) * np + n) * unit + c0
                }
                Format::FRACTAL_NZ => ((d * c1s + c1) * np + n) * unit + c0,
                Format::C1HWNCOC0 => ((((c1 * hs + h) * ws + w) * ns + n) * unit + c0) * unit + c0,
                Format::FRACTAL_Z_C04 => {
                    let k = (h * ws + w) * 4 + c;
                    (k / 16 * np + n) * 16 + k % 16
                }
                Format::NHWC => ((n * hs + h) * ws + w) * cs + c,
                _ => ((h * ws + w) * cs + c) * ns + n,
            }
        };
        let desc = TensorDesc::new(DataType::FLOAT32, &host)
            .on_device(format, &device)
            .grouped(groups as u16);
        Self {
            desc,
            groups,
            places: (0..host.iter().product()).map(place).collect(),
        }
    }

    fn random(rng: &mut fastrand::Rng, format: Format) -> Self {
        let thin = matches!(format, Format::NC1HWC0_C04 | Format::FRACTAL_Z_C04);
        let groups = if format == Format::FRACTAL_Z && rng.bool() {
            rng.u64(2..7)
        } else {
            1
        };
        let n = groups * rng.u64(1..36 / groups);
        let c = rng.u64(1..=if thin { 4 } else { 40 });
        let dims = [n, c, rng.u64(1..3), rng.u64(1..4), rng.u64(1..4)];
        Self::new(format, dims, [16, 32, 8][rng.usize(..3)], groups)
    }

    /// The host values 0, 1, 2, and so on.
    pub(crate) fn counting(&self) -> Vec<f32> {
        (0..self.places.len())
            .map(|position| position as f32)
            .collect()
    }

    pub(crate) fn on_device(&self, host: &[f32], padding: f32) -> Vec<u8> {
        let mut device = vec![padding; self.desc.shape().iter().product::<u64>() as usize];
        self.places
            .iter()
            .zip(host)
            .for_each(|(&place, &value)| device[place as usize] = value);
        bytes_of(&device)
    }
}

fn to_host(desc: &TensorDesc, order: HostOrder, device: &[u8]) -> Vec<u8> {
    let layout = Layout::new(desc, order).unwrap();
    let mut host = vec![0xEE; layout.host_bytes()];
    layout.to_host(device, &mut host).unwrap();
    host
}

#[test]
fn every_layout_follows_its_formula() {
    let mut rng = fastrand::Rng::with_seed(1);
    let large = FORMATS.map(|format| Case::new(format, [2, 3, 1, 19, 31], 16, 1));
    for case in (0..200)
        .map(|round| Case::random(&mut rng, FORMATS[round % 10]))
        .chain(large)
    {
        let host = case.counting();
        assert!(
            to_host(&case.desc, HostOrder::Nchw, &case.on_device(&host, -1.0)) == bytes_of(&host),
            "{:?}",
            case.desc
        );
    }
}

#[test]
fn a_scan_ignores_padding_and_gives_the_host_index() {
    let mut rng = fastrand::Rng::with_seed(2);
    let folder = tempfile::tempdir().unwrap();
    // This one takes several reads.
    let large = Case::new(Format::NC1HWC0, [3, 19, 1, 30, 31], 16, 1);
    let cases: Vec<_> = (0..60)
        .map(|round| Case::random(&mut rng, FORMATS[round % 10]))
        .chain([large])
        .collect();
    for case in cases {
        let mut host = case.counting();
        let first = rng.usize(..host.len());
        let last = host.len() - 1;
        (host[first], host[rng.usize(first..=last)]) = (f32::INFINITY, f32::INFINITY);
        let tensor = (
            case.desc.clone(),
            case.groups as i32,
            case.on_device(&host, f32::NAN),
        );
        let path = write_dump(folder.path().join("Op.k.1.1.1"), &[], &[tensor]);

        let finding = scan(&path, &Options::default()).unwrap().finding.unwrap();
        let statistics = finding.statistics.unwrap();
        let index = finding.element.unwrap().0;
        let position = index
            .iter()
            .zip(case.desc.host_shape())
            .fold(0, |position, (at, dim)| position * dim + at);
        assert_eq!(
            (statistics.count, statistics.nan, position),
            (host.len() as u64, 0, first as u64),
            "{:?}",
            case.desc
        );
    }
}

#[test]
fn the_host_may_have_another_order() {
    let dims = [2, 19, 1, 3, 5];
    let tiled = Case::new(Format::NC1HWC0, dims, 16, 1);
    let device = tiled.on_device(&tiled.counting(), 0.0);
    for (format, order) in [
        (Format::NHWC, HostOrder::Nhwc),
        (Format::HWCN, HostOrder::Hwcn),
    ] {
        let plain = Case::new(format, dims, 16, 1);
        let desc = TensorDesc::new(DataType::FLOAT32, plain.desc.shape())
            .on_device(Format::NC1HWC0, tiled.desc.shape());
        assert!(to_host(&desc, order, &device) == plain.on_device(&plain.counting(), 0.0));
        assert!(matches!(
            Layout::new(&desc, HostOrder::Nchw),
            Err(LayoutError::Mismatch(_))
        ));
    }
}

#[test]
fn short_shapes_are_filled_out() {
    let bias = TensorDesc::new(DataType::UINT8, &[3]).on_device(Format::NC1HWC0, &[1, 1, 1, 1, 4]);
    assert_eq!(to_host(&bias, HostOrder::Nchw, &[1, 2, 3, 0]), [1, 2, 3]);
    let row = TensorDesc::new(DataType::UINT8, &[3]).on_device(Format::FRACTAL_NZ, &[2, 1, 2, 2]);
    assert_eq!(
        to_host(&row, HostOrder::Nchw, &[1, 2, 0, 0, 3, 0, 0, 0]),
        [1, 2, 3]
    );
}

#[test]
fn shapes_that_make_no_sense_are_errors_and_not_panics() {
    let mut rng = fastrand::Rng::with_seed(3);
    let folder = tempfile::tempdir().unwrap();
    let mut converted = 0;
    for _ in 0..3000 {
        let mut shape = |dims: &[u64]| {
            let rank = rng.usize(..7);
            Vec::from_iter((0..rank).map(|_| dims[rng.usize(..dims.len())]))
        };
        let host = shape(&[0, 1, 1, 1, 2, 3, 1 << 40, u64::MAX]);
        let device = shape(&[0, 1, 1, 1, 2, 4, u64::MAX]);
        let format = Format::from_number(if rng.bool() {
            rng.u8(..56)
        } else {
            FORMATS[rng.usize(..10)].number()
        });
        let desc = TensorDesc::new(DataType::FLOAT16, &host).on_device(format, &device);
        let path = write_dump(
            folder.path().join("file"),
            &[],
            &[(desc, rng.i32(0..4), vec![0; 512])],
        );
        for tensor in DumpFile::open(path)
            .iter()
            .flat_map(|file| &file.kernels[0].tensors)
        {
            assert!(tensor.statistics().unwrap().unwrap().count <= 256);
            if let Ok(layout) = tensor.layout(HostOrder::Nchw) {
                assert_eq!(tensor.to_host(&layout).unwrap().len(), layout.host_bytes());
                converted += 1;
            }
        }
    }
    assert!(converted > 100);
}
