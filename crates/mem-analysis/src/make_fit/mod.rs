//! How a PyTorch step keeps to a budget. The Python package surveys one step, this decides, and the package obeys.
//!
//! The surveyed step ran as frugally as it can: all that autograd saved waited on the host. So the survey gives the
//! least that the step needs, and all that a plan is made from. [`decide`] takes the first of these that fits:
//!
//! 1. The step as it is.
//! 2. The same, with a loss that never holds all the logits.
//! 3. Saved tensors are dropped and made again, or wait on the host, as [`mem_recompute::schedule`] chooses.
//! 4. The same with the optimiser's state on the host, and then with the gradients too.
//!
//! Eager PyTorch can be steered only where autograd asks for a saved tensor. So the schedule is translated into
//! [`Orders`] for those moments, and the orders are run against the survey. If they need more than the budget, the
//! planner is asked for less.

mod graph;
mod job;
mod launch;
mod on_host;
mod orders;
mod rehearsal;
mod survey;
#[cfg(test)]
mod tests;

use mem_recompute::{Link, Means, Random, schedule};
use mem_reuse::Search;
use serde::Serialize;

pub use job::Job;
pub use launch::{Launch, LaunchOptions};
pub use on_host::OnHost;
pub use orders::{Action, Orders};
pub use survey::{Survey, SurveyStep, SurveyValue};

use crate::error::{AnalysisError, Result};
use graph::StepGraph;
use rehearsal::{Need, rehearse};

/// How often the planner is asked for less.
const ATTEMPTS: u64 = 4;
/// On a card, this part of the spare bytes is for copies that have not yet ended.
const IN_FLIGHT_PART: u64 = 8;
/// A plan for more than the link has waits long, and one for less loses little.
const LINK_SHARE: f64 = 0.8;

/// How to run steps that are like the surveyed one.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// If not, `needed_bytes` is a budget that works, and `host_bytes` a host that does.
    pub fits: bool,
    /// The device's peak.
    pub needed_bytes: u64,
    /// The host's peak.
    pub host_bytes: u64,
    /// What the step needs as it is.
    pub plain_bytes: u64,
    /// What it needs if nothing that autograd saves stays on the device.
    pub least_bytes: u64,
    /// What waits on the host.
    pub on_host: OnHost,
    /// Whether the loss is computed in chunks.
    pub chunks_loss: bool,
    /// `None` if autograd keeps what it saves.
    pub orders: Option<Orders>,
    /// What may be on its way to or from the host in the passes.
    pub in_flight_bytes: u64,
    /// The same while the optimiser steps.
    pub step_room_bytes: u64,
    /// By a model of the kernels' and copies' times.
    pub extra_percent: f64,
}

/// One placement of the gradients and the state, for one growth.
struct Case<'a> {
    job: &'a Job,
    on_host: OnHost,
    survey: Survey,
    base: u64,
    after_passes: u64,
}

impl<'a> Case<'a> {
    fn new(survey: &Survey, job: &'a Job, on_host: OnHost, growth: f64) -> Self {
        let grown = survey.grown(growth.max(1.0));
        Self {
            job,
            on_host,
            base: job.base(&grown, on_host),
            after_passes: job.after_passes(&grown, on_host),
            survey: grown.with_gradients(on_host, job.accumulates),
        }
    }

    fn need(&self, orders: &Orders) -> Need {
        let need = rehearse(&self.survey, orders, |it| self.job.footprint(it));
        Need {
            device: (self.base + need.device).max(self.after_passes),
            moved: need.moved + self.job.lasting_on_host(self.on_host),
            host: need.host + self.job.lasting_footprint(self.on_host),
        }
    }

    /// The planner counts exact bytes, so it gets the host's share less the usual rounding.
    fn link(&self) -> Link {
        let job = self.job;
        let speed = (LINK_SHARE * job.link_bytes_per_second).max(1.0) as u64;
        let all = rehearse(&self.survey, &Orders::default(), |it| job.footprint(it));
        let room = job.host.map(|host| {
            let room = host.saturating_sub(job.lasting_footprint(self.on_host));
            (room as f64 * all.moved as f64 / all.host.max(1) as f64) as u64
        });
        Link::new(speed).with_host_bytes(room)
    }

    fn decision(&self, orders: Orders, in_flight_bytes: u64) -> Decision {
        let need = self.need(&orders);
        let (job, needed_bytes) = (self.job, need.device + in_flight_bytes);
        let speeds = job.speeds();
        let repeats = orders
            .repeated()
            .map(|step| self.survey.steps[step].seconds(&speeds));
        let lasting = job.lasting_on_host(self.on_host);
        let is_hidden = orders.is_planned() && job.overlaps();
        // Each goes out and comes back.
        let unhidden = 2 * if is_hidden { lasting } else { need.moved };
        let extra = repeats.sum::<f64>() + unhidden as f64 / job.link_bytes_per_second.max(1.0);
        Decision {
            fits: needed_bytes <= job.budget && job.host.is_none_or(|host| need.host <= host),
            needed_bytes,
            host_bytes: need.host,
            on_host: self.on_host,
            chunks_loss: job.logits > 0,
            orders: Some(orders),
            in_flight_bytes,
            step_room_bytes: job.room_for_copies(self.after_passes) / 2,
            extra_percent: 100.0 * extra / self.survey.seconds(&speeds),
            plain_bytes: 0,
            least_bytes: self.need(&Orders::default()).device,
        }
    }

    /// `least` is what the step needs if it keeps nothing.
    fn planned(&self, least: u64, link: Option<Link>, search: &Search) -> Result<Option<Decision>> {
        let job = self.job;
        let spare = job.room_for_copies(least);
        // One weight or gradient may come while another leaves.
        let travelling = 2 * u64::from(job.parked > 0 || self.on_host == OnHost::Gradients);
        let in_flight = (travelling * job.usual_weight).clamp(spare / IN_FLIGHT_PART, spare / 2);
        let step = StepGraph::new(&self.survey, &job.speeds(), &job.unrepeatable)?;
        let mut means = Means::from(Random::Replayed);
        means.link = link;
        means.keeps_order = true;
        means.never_remade.clone_from(&step.never_remade);
        means.never_moved.clone_from(&step.never_moved);
        let mut capacity = (job.budget - in_flight).saturating_sub(self.base);
        for attempt in 1..=ATTEMPTS {
            let found = schedule(
                &step.graph,
                means.clone(),
                &search.clone().capacity(capacity),
            )
            .map_err(AnalysisError::failed)?;
            let mut decision =
                self.decision(Orders::of(&found.schedule, &step, &self.survey), in_flight);
            if decision.fits {
                decision.extra_percent +=
                    found.figures.wait_percent * f64::from(u8::from(job.overlaps()));
                return Ok(Some(decision));
            }
            let excess = decision.needed_bytes.saturating_sub(job.budget);
            if found.needed_bytes > capacity || excess == 0 {
                break;
            }
            capacity = found.needed_bytes.saturating_sub(attempt * excess);
        }
        Ok(None)
    }
}

/// Decides how steps like the surveyed one keep to the job's budget.
///
/// # Errors
/// If the survey is not consistent.
pub fn decide(survey: &Survey, job: &Job, search: &Search) -> Result<Decision> {
    survey.validate()?;
    let everything = Orders::keeping_all(survey);
    let plain = Case::new(
        survey,
        job,
        job.least_on_host,
        job.plain_growth.max(job.growth),
    );
    let chunked = plain.decision(everything.clone(), 0);
    let plain_bytes = chunked.needed_bytes + (job.logits as f64 * job.growth.max(1.0)) as u64;
    let decision = if chunked.fits || job.must_be_plain {
        let chunks_loss = chunked.chunks_loss && plain_bytes > job.budget;
        let needed_bytes = if chunks_loss {
            chunked.needed_bytes
        } else {
            plain_bytes
        };
        Decision {
            orders: None,
            chunks_loss,
            needed_bytes,
            ..chunked
        }
    } else {
        steered(survey, job, &everything, search)?
    };
    // Weights and gradients on the host travel even where no saved tensor does.
    let unused = job.room_for_copies(decision.needed_bytes);
    Ok(Decision {
        plain_bytes,
        in_flight_bytes: decision.in_flight_bytes + unused,
        ..decision
    })
}

fn steered(survey: &Survey, job: &Job, everything: &Orders, search: &Search) -> Result<Decision> {
    let most = if job.moves_only_saved {
        OnHost::Nothing
    } else {
        OnHost::Gradients
    };
    let mut refusal: Option<Decision> = None;
    for on_host in [OnHost::Nothing, OnHost::State, OnHost::Gradients] {
        if on_host < job.least_on_host || on_host > most {
            continue;
        }
        let case = Case::new(survey, job, on_host, job.growth);
        let frugal = case.decision(Orders::default(), 0);
        if frugal.needed_bytes <= job.budget {
            let keeping = case.decision(everything.clone(), 0);
            if keeping.fits {
                return Ok(keeping);
            }
            let mut plans =
                Vec::from_iter(case.planned(frugal.needed_bytes, Some(case.link()), search)?);
            // The planner takes copies to be hidden behind kernels, and the host's bytes to be exact.
            if !job.overlaps() || plans.is_empty() {
                plans.extend(case.planned(frugal.needed_bytes, None, search)?);
            }
            if let Some(best) = plans
                .into_iter()
                .min_by(|a, b| a.extra_percent.total_cmp(&b.extra_percent))
            {
                return Ok(best);
            }
            if frugal.fits {
                return Ok(frugal);
            }
        }
        refusal = refusal
            .filter(|it| it.needed_bytes <= frugal.needed_bytes.max(job.budget))
            .or(Some(frugal));
    }
    Ok(refusal.unwrap_or_default())
}
