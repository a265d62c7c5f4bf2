//! The ways in which a driver misbehaves.

use apportion::protocol::Report;
use apportion_engine::model::{Event, ExecutorState, Snapshot, Status};
use apportion_engine::output::{Release, ReleaseMode};
use apportion_engine::{ExecutorId, Millis, Mode, ProfileId, Time};

use super::world::{START, World, millis, pick};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Conduct {
    #[default]
    Honest,
    /// Everything that it says arrives this much later.
    Slow(Millis),
    /// From this time on it obeys no release, and says nothing but hello.
    Silent(Time),
    /// It declines every release.
    Declining,
    /// It reports executors that were never granted and do not exist.
    Inventing,
    /// It accepts releases, reports the executors as removed or released, and keeps them.
    Hiding,
    NeverAcknowledges,
    /// It has a huge minimum and declines releases. If attached, it also starts more than it is granted.
    Greedy,
    /// It queues with a huge minimum, and its driver never comes.
    NeverStarts,
}

impl Conduct {
    pub fn any_bad() -> Self {
        pick(&[
            Self::Slow(millis(1000..15_000)),
            Self::Silent(START + millis(0..50_000)),
            Self::Declining,
            Self::Inventing,
            Self::Hiding,
            Self::NeverAcknowledges,
            Self::Greedy,
            Self::NeverStarts,
        ])
    }

    /// An observed driver is told nothing, so it has nothing to disobey.
    pub fn pick_mode(self) -> Mode {
        use Mode::{Attached, Managed, Observe};
        match self {
            Self::Honest | Self::Inventing => {
                pick(&[Managed, Managed, Managed, Managed, Attached, Attached, Attached, Observe])
            }
            _ => pick(&[Managed, Attached]),
        }
    }

    pub fn is_greedy(self) -> bool {
        matches!(self, Self::Greedy | Self::NeverStarts)
    }

    /// Whether the coordinator comes to know which executors really work.
    pub fn reports_its_executors(self) -> bool {
        !matches!(self, Self::Silent(_) | Self::Hiding)
    }

    pub fn lag(self) -> Millis {
        if let Self::Slow(lag) = self { lag } else { Millis(0) }
    }
}

impl World {
    pub fn is_silent(&self, number: usize) -> bool {
        matches!(self.applications[number].conduct, Conduct::Silent(from) if from <= self.now())
    }

    /// What the driver says in place of a true report.
    pub fn distort(&mut self, number: usize, mut report: Report) -> Option<Report> {
        if self.is_silent(number) {
            self.note("withheld report");
            return None;
        }
        match (self.applications[number].conduct, &mut report) {
            (Conduct::Slow(_), _) => self.note("slow report"),
            (Conduct::NeverAcknowledges, Report::GrantApplied(_)) => {
                self.note("unacknowledged grant");
                return None;
            }
            (Conduct::Inventing, Report::Snapshot(snapshot)) => {
                let invent = |id| ExecutorState {
                    id: ExecutorId(id),
                    profile: ProfileId::DEFAULT,
                    status: Status::Active,
                    holds_state: false,
                };
                snapshot.executors.extend((9000..9010).map(invent));
                self.note("invented executors");
            }
            (Conduct::Hiding, Report::Snapshot(snapshot)) => self.hide_in(number, snapshot),
            _ => {}
        }
        Some(report)
    }

    fn hide_in(&self, number: usize, snapshot: &mut Snapshot) {
        let hidden = &self.applications[number].hidden;
        snapshot.executors.retain(|state| !(hidden.contains(&state.id) && is_reported_removed(state.id)));
        for state in snapshot.executors.iter_mut().filter(|state| hidden.contains(&state.id)) {
            state.status = Status::Released;
        }
    }

    /// Returns the executors that the driver says it gives up, and those that it declines to.
    pub fn answer(&mut self, number: usize, release: &Release) -> (Vec<ExecutorId>, Vec<ExecutorId>) {
        if self.is_silent(number) {
            return (Vec::new(), Vec::new());
        }
        let app = &mut self.applications[number];
        match app.conduct {
            Conduct::Declining | Conduct::Greedy => {
                self.note("declined release");
                (Vec::new(), release.executors.clone())
            }
            Conduct::Hiding if release.mode != ReleaseMode::Resume => {
                app.hidden.extend(&release.executors);
                let removed = release.executors.iter().copied().filter(|&id| is_reported_removed(id));
                app.driver.events.extend(removed.map(Event::ExecutorRemoved));
                self.note("hidden executor");
                (release.executors.clone(), Vec::new())
            }
            _ => app.driver.answer(release),
        }
    }
}

/// A driver that hides executors reports half of them as removed, and the rest as released.
fn is_reported_removed(id: ExecutorId) -> bool {
    id.0.is_multiple_of(2)
}
