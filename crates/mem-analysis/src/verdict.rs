//! Yes, no or unknown. Every question's verdict is decided here.

use mem_report::Report;

use crate::note::{Note, Spelling, spell_all};

const FITS: &str = "Fits";
const SEEN_FITS: &str = "What was seen fits";

/// The answer to "does it fit", "is it clean" or "are they the same".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It does, and nothing that could overturn that went unseen.
    Yes,
    /// It does not.
    No,
    /// What was seen does not settle it.
    Unknown,
}

/// For a question that leaves nothing unseen.
impl From<bool> for Verdict {
    fn from(is_yes: bool) -> Self {
        if is_yes { Self::Yes } else { Self::No }
    }
}

impl Verdict {
    /// As the keys `fits`, `clean` and `same` have it.
    pub fn as_bool(self) -> Option<bool> {
        (self != Self::Unknown).then_some(self == Self::Yes)
    }
}

/// What the part that was seen shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Holds,
    Fails,
    /// Neither was shown, as when a search ran out of time.
    Open,
}

impl From<bool> for Finding {
    fn from(holds: bool) -> Self {
        if holds { Self::Holds } else { Self::Fails }
    }
}

/// An answer's verdict, and all that it says beside its figures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conclusion {
    /// `None` if no verdict was asked for.
    pub(crate) finding: Option<Finding>,
    /// The finding in words.
    pub reasons: Vec<Note>,
    /// What was not seen and could overturn a yes, each with what would settle it.
    pub gaps: Vec<Note>,
    /// What holds for every input of its kind, or was taken as given.
    pub caveats: Vec<Note>,
    /// What would help.
    pub advice: Vec<Note>,
}

impl Conclusion {
    /// `None` if none was asked for, as with no capacity.
    pub fn verdict(&self) -> Option<Verdict> {
        Some(match self.finding? {
            Finding::Fails => Verdict::No,
            Finding::Holds if self.gaps.is_empty() => Verdict::Yes,
            Finding::Holds | Finding::Open => Verdict::Unknown,
        })
    }

    pub(crate) fn find(&mut self, finding: impl Into<Finding>, reason: impl Into<Note>) {
        self.finding = Some(finding.into());
        self.reasons.push(reason.into());
    }

    /// Finds that it fits, in words that claim no more than the gaps allow.
    pub(crate) fn find_fit(&mut self, detail: &str) {
        let claim = if self.gaps.is_empty() {
            FITS
        } else {
            SEEN_FITS
        };
        self.find(Finding::Holds, format!("{claim}{detail}"));
    }

    /// Adds a gap after the finding was put in words.
    pub(crate) fn add_late_gap(&mut self, gap: impl Into<Note>) {
        self.gaps.push(gap.into());
        for reason in &mut self.reasons {
            if let Some(detail) = reason.text.strip_prefix(FITS) {
                reason.text = format!("{SEEN_FITS}{detail}");
            }
        }
    }

    pub(crate) fn caveat(&mut self, note: impl Into<Note>) {
        self.caveats.push(note.into());
    }

    pub(crate) fn advise(&mut self, note: impl Into<Note>) {
        self.advice.push(note.into());
    }

    fn is_unknown(&self) -> bool {
        self.verdict() == Some(Verdict::Unknown)
    }

    /// The verdict in words. An unknown one says what would settle it.
    pub fn verdict_text(&self, spelling: Spelling) -> Option<String> {
        let (claim, unsettled) = self.claim_and_unsettled(spelling)?;
        Some([vec![claim], unsettled].concat().join(" "))
    }

    fn claim_and_unsettled(&self, spelling: Spelling) -> Option<(String, Vec<String>)> {
        let reasons = spell_all(&self.reasons, spelling).join(" ");
        (!reasons.is_empty()).then(|| match self.is_unknown() {
            true => (
                format!("Unknown. {reasons}"),
                spell_all(&self.gaps, spelling),
            ),
            false => (reasons, Vec::new()),
        })
    }

    pub(crate) fn advice_text(&self, spelling: Spelling) -> Option<String> {
        (!self.advice.is_empty()).then(|| spell_all(&self.advice, spelling).join(" "))
    }

    /// The caveats, with the gaps that the verdict does not name.
    fn shown_caveats(&self, spelling: Spelling) -> Vec<String> {
        let gaps = self.gaps.iter().filter(|_| !self.is_unknown());
        spell_all(gaps.chain(&self.caveats), spelling)
    }

    /// The end of an answer's text.
    pub(crate) fn paragraphs(&self, spelling: Spelling) -> impl Iterator<Item = String> {
        let caveats = Some(self.shown_caveats(spelling).join("\n")).filter(|text| !text.is_empty());
        let advice = self.advice_text(spelling);
        let advice = advice.map(|advice| format!("What would help: {advice}"));
        [caveats, self.verdict_text(spelling), advice]
            .into_iter()
            .flatten()
    }

    pub(crate) fn add_to(&self, mut page: Report, spelling: Spelling) -> Report {
        if let Some((verdict, (claim, unsettled))) =
            self.verdict().zip(self.claim_and_unsettled(spelling))
        {
            page = page.verdict(verdict.as_bool(), claim, unsettled);
        }
        if let Some(advice) = self.advice_text(spelling) {
            page = page.setting("What would help", advice);
        }
        self.shown_caveats(spelling)
            .into_iter()
            .fold(page, Report::note)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_overturns_only_a_yes() {
        let verdict = |finding, gaps: &[&str]| {
            let conclusion = Conclusion {
                finding,
                gaps: gaps.iter().map(|&gap| gap.into()).collect(),
                ..Conclusion::default()
            };
            conclusion.verdict()
        };
        assert_eq!(verdict(Some(Finding::Holds), &[]), Some(Verdict::Yes));
        assert_eq!(
            verdict(Some(Finding::Holds), &["cut"]),
            Some(Verdict::Unknown)
        );
        assert_eq!(verdict(Some(Finding::Fails), &["cut"]), Some(Verdict::No));
        assert_eq!(verdict(Some(Finding::Open), &[]), Some(Verdict::Unknown));
        assert_eq!(verdict(None, &["cut"]), None);
    }
}
