use super::*;
use crate::estimate::Target;

const LAYERS: usize = 12;
const SIZE: u64 = 1 << 20;

/// Each layer saves its result. Its backward step reads that, and makes a gradient of the same size.
fn chain() -> Survey {
    let mut survey = Survey::default();
    for layer in 0..LAYERS {
        survey.values.push(SurveyValue {
            bytes: SIZE,
            made: layer,
            released: Some((layer + 2).min(LAYERS)),
            is_taped: true,
            ..Default::default()
        });
        survey.steps.push(SurveyStep {
            cost: (1e6, 0.0, 0.0),
            reads: Vec::from_iter(layer.checked_sub(1)),
            can_repeat: true,
            ..Default::default()
        });
    }
    for layer in (0..LAYERS).rev() {
        let step = survey.steps.len();
        survey.values.push(SurveyValue {
            bytes: SIZE,
            made: step + 1,
            released: Some(step + 2),
            is_gradient: true,
            ..Default::default()
        });
        survey.steps.push(SurveyStep {
            borrows: Some((layer, Some(step + 2))),
            ..Default::default()
        });
        survey.steps.push(SurveyStep {
            cost: (2e6, 0.0, 0.0),
            reads: vec![layer],
            ..Default::default()
        });
    }
    survey.steps.push(SurveyStep::default());
    survey
}

fn within(sizes: u64, link_bytes_per_second: f64) -> Decision {
    let job = Job {
        budget: sizes * SIZE,
        link_bytes_per_second,
        gradients: LAYERS as u64 * SIZE,
        largest_gradient: SIZE,
        state: 10 * SIZE,
        largest_state: SIZE,
        ..Job::default()
    };
    decide(&chain(), &job, &Search::new()).unwrap()
}

#[test]
fn each_means_is_taken_only_when_the_milder_ones_fail() {
    // By hand: the state, and at any time 13 of the results and gradients.
    let plain = within(23, 1e9);
    assert!(plain.fits && plain.orders.is_none());
    assert_eq!(
        (plain.needed_bytes, plain.on_host),
        (23 * SIZE, OnHost::Nothing)
    );
    assert_eq!(within(22, 1e9).on_host, OnHost::State);
    assert_eq!(within(13, 1e9).on_host, OnHost::Gradients);
}

#[test]
fn a_refusal_names_the_least_budget() {
    // A saved result, its gradient, and the earlier gradient that it is added to.
    let refusal = within(2, 1e9);
    assert_eq!((refusal.fits, refusal.needed_bytes), (false, 3 * SIZE));
    assert!((3..=23).all(|sizes| within(sizes, 1e9).fits));
}

#[test]
fn kernels_run_again_only_where_that_is_quicker_than_a_copy() {
    let repeats = |decision: Decision| decision.orders.unwrap().repeated().count();
    assert!(repeats(within(8, 1e6)) > 0);
    assert_eq!(repeats(within(8, 1e13)), 0);
}

#[test]
fn a_cards_host_is_counted_in_powers_of_two() {
    let mut survey = chain();
    survey.values.iter_mut().for_each(|it| it.bytes += 1);
    let job = |host| Job {
        device: Some(Target::Cuda),
        budget: 20 * SIZE,
        host,
        link_bytes_per_second: 1e13,
        gradients: LAYERS as u64 * (SIZE + 1),
        accumulates: true,
        moves_only_saved: true,
        ..Job::default()
    };
    let free = decide(&survey, &job(None), &Search::new()).unwrap();
    assert!(free.fits && free.host_bytes > 0 && free.host_bytes.is_multiple_of(2 * SIZE));
    for host in (0..free.host_bytes).step_by(SIZE as usize) {
        let limited = decide(&survey, &job(Some(host)), &Search::new()).unwrap();
        assert!(limited.fits && limited.host_bytes <= host, "{host}");
    }
}

#[test]
fn a_survey_that_names_what_it_lacks_is_an_error() {
    let mut survey = chain();
    survey.steps[0].reads.push(1000);
    assert!(decide(&survey, &Job::default(), &Search::new()).is_err());
}
