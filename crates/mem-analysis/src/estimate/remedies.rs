//! What would make a job fit, in its own settings. Each remedy is estimated as the job itself was.

use mem_trace::{Category, DeviceKind};

use super::answer::{EstimateAnswer, EstimateRemedy};
use super::model::{Optimizer, Precision, Training};
use super::observed::{Knob, Mark, Phase};
use super::timeline::{Build, Timeline};
use super::trials::{FIRST_STEPS, Trials, Variant};
use crate::card::Card;
use crate::error::Result;
use crate::note::{Setting, Spelling};
use crate::options::{CapacityOptions, Subject};

const RANKS: [u64; 6] = [2, 4, 8, 16, 32, 64];
/// A remedy for what is less than this part of the peak is not worth a line.
const WORTHWHILE_PART: u64 = 20;

/// A variant, and the names and words of its changes.
#[derive(Clone)]
struct Changed(Variant, Vec<(&'static str, String)>);

impl Changed {
    fn remedy(&self, answer: &EstimateAnswer) -> EstimateRemedy {
        EstimateRemedy {
            name: Vec::from_iter(self.1.iter().map(|(name, _)| *name)).join("+"),
            change: Vec::from_iter(self.1.iter().map(|(_, words)| &**words)).join(", and "),
            needed_bytes: answer.most_bytes(),
            fits: answer.fits,
        }
    }

    fn with(&self, name: &'static str, change: impl FnOnce(&mut Variant) -> String) -> Self {
        let mut changed = self.clone();
        let words = change(&mut changed.0);
        changed.1.push((name, words));
        changed
    }
}

struct Search<'a> {
    trials: &'a Trials<'a>,
    answer: &'a EstimateAnswer,
    spelling: Spelling,
    /// If the job's first steps reach its peak and nothing grows: the most that evaluation or saving needs.
    /// A remedy's first steps then show its peak, unless they need less than that.
    beyond_the_start: Option<u64>,
    found: Vec<EstimateRemedy>,
}

pub(super) fn find(
    trials: &Trials<'_>,
    given: &Variant,
    answer: &EstimateAnswer,
    spelling: Spelling,
) -> Result<Vec<EstimateRemedy>> {
    let observed = &answer.observed;
    let end = observed
        .times_of(Mark::Step)
        .nth(FIRST_STEPS - 1)
        .filter(|_| observed.growth.is_empty());
    let peaks_early = end.is_some_and(|end| {
        Timeline::new(observed, Build::All)
            .peak(..=end)
            .needed_bytes
            == answer.most_bytes()
    });
    let later = [Phase::Evaluation, Phase::Saving]
        .map(|phase| answer.by_phase.get(&phase).copied().unwrap_or(0));
    let mut search = Search {
        beyond_the_start: peaks_early.then_some(later[0].max(later[1])),
        trials,
        answer,
        spelling,
        found: Vec::new(),
    };
    let given = Changed(given.clone(), Vec::new());
    match &answer.serving {
        Some(_) => search.for_serving(&given)?,
        None => search.for_training(&given)?,
    }
    search.larger_card(&given)?;
    Ok(search.found)
}

impl Search<'_> {
    /// `None` if the code fails with that change.
    fn estimate(&self, changed: &Changed) -> Result<Option<EstimateRemedy>> {
        let variant = &changed.0;
        let start = self
            .beyond_the_start
            .map(|_| self.trials.judge_start(variant))
            .transpose()?
            .flatten();
        let answer = match start.filter(|start| Some(start.most_bytes()) >= self.beyond_the_start) {
            Some(start) => Some(start),
            None => self.trials.judge(variant)?.ok(),
        };
        Ok(answer.map(|answer| changed.remedy(&answer)))
    }

    /// Lists the first that fits, or else the last, and says whether one fits.
    fn offer(&mut self, choices: impl IntoIterator<Item = Changed>) -> Result<bool> {
        let mut last = None;
        for changed in choices {
            last = self.estimate(&changed)?.or(last);
            if last.as_ref().is_some_and(|it| it.fits != Some(false)) {
                break;
            }
        }
        let fits = last.as_ref().is_some_and(|it| it.fits != Some(false));
        self.found
            .extend(last.filter(|it| fits || it.needed_bytes < self.answer.most_bytes()));
        Ok(fits)
    }

    fn share(&self, categories: &[Category]) -> u64 {
        categories
            .iter()
            .map(|it| self.answer.by_category[it])
            .sum()
    }

    fn is_worthwhile(&self, categories: &[Category]) -> bool {
        self.share(categories) > self.answer.most_bytes() / WORTHWHILE_PART
    }

    fn usable(&self) -> u64 {
        self.answer.capacity.map_or(0, |it| it.usable_bytes)
    }

    fn for_training(&mut self, given: &Changed) -> Result<()> {
        let (peaks, usable) = (&self.answer.by_phase, self.usable());
        let is_over = |phase| peaks.get(&phase).is_some_and(|&bytes| bytes > usable);
        let knobs = &self.answer.recipe.knobs;
        let mut base = given.clone();
        if let Some(knob) = knobs
            .evaluation_batch
            .as_ref()
            .filter(|it| it.value > 1 && is_over(Phase::Evaluation))
        {
            base = base.with("evaluation_batch", |it| set(it, knob, 1));
            if self.offer([base.clone()])? {
                return Ok(());
            }
        }
        let mut fits = false;
        // Fewer activations cannot help where the rest is too much.
        if self.share(&[Category::Parameters, Category::OptimizerState]) < self.usable()
            && !is_over(Phase::Optimizer)
        {
            fits |= self.smaller_batches(&base)?;
            fits |= self.offer(self.checkpointing(&base))?;
        }
        for changed in [
            self.optimizer(&base),
            self.precision(&base),
            self.method(&base),
        ] {
            fits |= self.offer(changed)?;
        }
        let fits_sharded = self.sharding(&base)?;
        let steps = [
            Self::checkpointing,
            |search: &Self, base: &Changed| search.batch(base, 1),
            Self::optimizer,
        ];
        let mut together = base.clone();
        for step in steps {
            if let Some(more) = step(self, &together).filter(|_| !fits) {
                let found = self
                    .estimate(&more)?
                    .filter(|it| it.fits != Some(false) && more.1.len() > 1);
                fits = found.is_some();
                self.found.extend(found);
                together = more;
            }
        }
        if !fits && together.1.len() > base.1.len() && !self.sharding(&together)? && !fits_sharded {
            self.offer([together])?;
        }
        self.found.dedup();
        self.make_fit(&base)
    }

    /// Only where it works, as it is no setting to be combined with others.
    fn make_fit(&mut self, base: &Changed) -> Result<()> {
        if self.answer.recipe.make_fit.is_some()
            || !self.answer.by_phase.contains_key(&Phase::Passes)
        {
            return Ok(());
        }
        let mut found = None;
        // The allocator may waste more than it is left by default.
        for eighths in [8, 7, 6] {
            let mut variant = base.0.clone();
            let budget = self.trials.usual_budget(variant.capacity) / 8 * eighths;
            variant.trial.budget = Some(budget);
            let Ok(answer) = self.trials.judge(&variant)? else {
                break;
            };
            if answer.fits != Some(false) {
                found = Some((budget, answer));
                break;
            }
        }
        let Some((budget, answer)) = found else {
            return Ok(());
        };
        let Some(made) = &answer.recipe.make_fit else {
            return Ok(());
        };
        let size = match budget >> 20 {
            mebibytes @ 100.. => format!("{mebibytes}MiB"),
            _ => format!("{}KiB", budget >> 10),
        };
        let changed = base.with("make_fit", |it| {
            let call = match it.trial.command.is_empty() {
                true => format!("`npumem.torch.make_fit(model, \"{size}\")`"),
                false => format!("`npumem launch` with a budget of {size}"),
            };
            format!("{call}, which {}", made.describe())
        });
        self.found.push(changed.remedy(&answer));
        Ok(())
    }

    fn batch_size(&self, variant: &Variant) -> Option<u64> {
        let of_model = variant.trial.model.as_ref().map(|model| model.batch);
        of_model.or(self
            .answer
            .recipe
            .knobs
            .batch
            .as_ref()
            .map(|knob| knob.value))
    }

    /// With as much more accumulation, so that a step sees the same data.
    fn batch(&self, base: &Changed, size: u64) -> Option<Changed> {
        let factor = Some(self.batch_size(&base.0)? / size).filter(|&factor| factor > 1)?;
        let knobs = &self.answer.recipe.knobs;
        Some(base.with("batch", |it| {
            if let Some(model) = &mut it.trial.model {
                (model.batch, model.accumulate) = (size, model.accumulate * factor);
                return [
                    Setting::is("batch", size),
                    Setting::is("accumulate", model.accumulate),
                ]
                .map(|it| (self.spelling)(&it))
                .join(" with ");
            }
            let batch = knobs
                .batch
                .as_ref()
                .map(|knob| set(it, knob, size))
                .unwrap_or_default();
            match &knobs.accumulation {
                Some(knob) => format!("{batch} with {}", set(it, knob, knob.value.max(1) * factor)),
                None => {
                    it.trial.accumulates = self.answer.by_phase.contains_key(&Phase::Optimizer);
                    let more = if self.answer.recipe.accumulates {
                        "times as many "
                    } else {
                        ""
                    };
                    batch
                        + &if it.trial.accumulates {
                            format!(" with gradients accumulated over {factor} {more}batches")
                        } else {
                            String::new()
                        }
                }
            }
        }))
    }

    fn smaller_batches(&mut self, base: &Changed) -> Result<bool> {
        let (Some(size), Some(single)) = (self.batch_size(&base.0), self.batch(base, 1)) else {
            return Ok(false);
        };
        let Some(least) = self.estimate(&single)? else {
            return self.offer(self.batch(base, 2));
        };
        let each = self.answer.most_bytes().saturating_sub(least.needed_bytes) / (size - 1);
        let most = 1 + self.usable().saturating_sub(least.needed_bytes) / each.max(1);
        let sizes = (1..=most.min(size / 2))
            .rev()
            .filter(|&smaller| size.is_multiple_of(smaller));
        self.offer(Vec::from_iter(
            sizes.filter_map(|smaller| self.batch(base, smaller)),
        ))
    }

    fn checkpointing(&self, base: &Changed) -> Option<Changed> {
        let recipe = &self.answer.recipe;
        let applies =
            !recipe.has_checkpointing && self.answer.by_phase.contains_key(&Phase::Passes);
        applies.then(|| {
            base.with("checkpointing", |it| {
                if let Some(model) = &mut it.trial.model {
                    model.checkpointing = true;
                    return (self.spelling)(&Setting::on("checkpointing"));
                }
                it.trial.checkpoints = true;
                match &recipe.knobs.checkpointing {
                    Some(Knob {
                        name,
                        is_flag: true,
                        ..
                    }) => name.clone(),
                    Some(Knob { name, .. }) => format!("{name}=True"),
                    None if recipe.transformers.is_some() => {
                        "checkpointing, by `model.gradient_checkpointing_enable()`".into()
                    }
                    None => "checkpointing of each layer, by `torch.utils.checkpoint`".into(),
                }
            })
        })
    }

    fn optimizer(&self, base: &Changed) -> Option<Changed> {
        let recipe = &self.answer.recipe;
        let applies =
            recipe.state_entry_bytes > Some(1) && self.is_worthwhile(&[Category::OptimizerState]);
        applies.then(|| {
            base.with("optimizer", |it| {
                if let Some(model) = &mut it.trial.model {
                    model.optimizer = Optimizer::Adamw8bit;
                    return (self.spelling)(&Setting::is("optimizer", "adamw-8bit"));
                }
                it.has_8_bit_state = true;
                if recipe.has_trainer {
                    r#"optim="adamw_8bit""#
                } else {
                    "an 8-bit optimiser, such as bitsandbytes' or torchao's"
                }
                .into()
            })
        })
    }

    fn precision(&self, base: &Changed) -> Option<Changed> {
        let mut changed = base.with("precision", |_| {
            (self.spelling)(&Setting::is("dtype", "bfloat16"))
        });
        let dtype = &mut changed.0.trial.model.as_mut()?.dtype;
        (dtype.replace(Precision::Bfloat16) == Some(Precision::Float32)).then_some(changed)
    }

    fn method(&self, base: &Changed) -> Option<Changed> {
        let (train, name) = match base.0.trial.model.as_ref()?.train? {
            Training::Full => (Training::Lora, "lora"),
            Training::Lora => (Training::Qlora, "qlora"),
            Training::Qlora => return None,
        };
        let mut changed = base.with("method", |_| (self.spelling)(&Setting::is("train", name)));
        let model = changed.0.trial.model.as_mut()?;
        (model.train, model.dtype) = (
            Some(train),
            self.trials
                .options
                .named
                .dtype
                .or(Some(Precision::Bfloat16)),
        );
        Some(changed)
    }

    fn more_ranks(&self, base: &Changed, ranks: u64) -> Changed {
        base.with("sharding", |it| {
            it.trial.ranks = Some(ranks);
            (self.spelling)(&Setting::is("ranks", ranks))
        })
    }

    fn sharding(&mut self, base: &Changed) -> Result<bool> {
        let trial = &base.0.trial;
        let is_training = self.answer.by_phase.contains_key(&Phase::Passes);
        if !is_training
            || !self.is_worthwhile(&[
                Category::Parameters,
                Category::Gradients,
                Category::OptimizerState,
            ])
        {
            return Ok(false);
        }
        let now = trial.ranks.unwrap_or(1);
        if self.answer.recipe.is_sharded {
            let more = [2, 4].map(|factor| self.more_ranks(base, factor * now));
            return self.offer(more.into_iter().filter(|_| trial.ranks.is_some()));
        }
        let sharded = |ranks| {
            base.with("sharding", |it| {
                it.shards = Some(ranks);
                format!("sharding over {ranks} cards, by FSDP or ZeRO-3")
            })
        };
        let mut choices = Vec::from_iter(RANKS.into_iter().filter(|&ranks| ranks >= now));
        while choices.len() > 1
            && self
                .estimate(&sharded(choices[0]))?
                .is_none_or(|it| it.fits == Some(false))
        {
            choices.remove(0);
        }
        // A named model is really sharded, from the first number that the blocks alone suggest.
        let choose = |ranks| {
            if trial.model.is_some() {
                self.more_ranks(base, ranks)
            } else {
                sharded(ranks)
            }
        };
        self.offer(Vec::from_iter(choices.into_iter().map(choose)))
    }

    fn for_serving(&mut self, given: &Changed) -> Result<()> {
        let figures = self.answer.serving.as_ref();
        self.found.extend(
            self.answer
                .longest_context
                .zip(figures)
                .map(|(context, it)| EstimateRemedy {
                    name: "context".into(),
                    change: (self.spelling)(&Setting::is("context", context)),
                    needed_bytes: it.weight_bytes
                        + it.activation_bytes
                        + it.kv_cache_bytes.unwrap_or(0),
                    fits: Some(true),
                }),
        );
        let now = given.0.trial.ranks.unwrap_or(1);
        let divides = |ranks: &u64| {
            *ranks > now
                && self
                    .answer
                    .recipe
                    .serving
                    .as_ref()
                    .is_some_and(|it| it.divides_among(*ranks))
        };
        self.offer(Vec::from_iter(
            RANKS
                .into_iter()
                .filter(divides)
                .map(|ranks| self.more_ranks(given, ranks)),
        ))?;
        Ok(())
    }

    fn larger_card(&mut self, given: &Changed) -> Result<()> {
        let kind = self.answer.kind;
        let is_larger = |card: &&Card| {
            card.kind == kind && card.usable_bytes() > self.usable().max(self.answer.most_bytes())
        };
        let mut cards = Vec::from_iter(
            Card::all()
                .iter()
                .filter(is_larger)
                .filter(|_| kind != DeviceKind::Cpu),
        );
        cards.sort_by_key(|card| card.label_gib);
        let mut choices = Vec::new();
        for &card in cards {
            let capacity = CapacityOptions {
                card: Some(card),
                ..Default::default()
            }
            .resolve(Subject::Job(kind))?;
            choices.push(given.with("card", |it| {
                it.capacity = capacity;
                format!("a larger card, the {card}")
            }));
        }
        self.offer(choices)?;
        Ok(())
    }
}

/// Gives the setting this value, and says so as the user would write it.
fn set(variant: &mut Variant, knob: &Knob, value: u64) -> String {
    let Knob { name, is_flag, .. } = knob;
    if *is_flag {
        variant.trial.set_flag(name, value);
    } else {
        variant.trial.settings.insert(name.clone(), value);
    }
    format!("{name}={value}")
}
