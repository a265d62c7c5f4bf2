//! A driver that runs on the cluster, and so is charged like an executor that cannot be stopped.

use super::{Admission, Charge, Contact};
use crate::context::Context;
use crate::output::Record;
use crate::resources::{Dimensions, Resources, Shape};
use crate::time::Time;

#[derive(Clone, Debug)]
pub struct Driver {
    shape: Shape,
    size: Resources,
    charge: Charge,
    /// It has been selected as a victim, and may yet be spared.
    pub is_selected: bool,
}

/// A driver counts towards every cap but that on executors.
pub fn driver_size(shape: &Shape, dimensions: &Dimensions) -> Resources {
    dimensions.size_of(shape).without_executors()
}

impl Driver {
    /// It is overshoot until the scheduler admits it.
    pub fn new(shape: Shape, dimensions: &Dimensions) -> Self {
        Self { size: driver_size(&shape, dimensions), shape, charge: Charge::default(), is_selected: false }
    }

    pub fn recover(&mut self, is_admitted: bool) {
        self.charge = Charge::recovered(1, (!is_admitted).into());
    }

    pub fn measure(&mut self, dimensions: &Dimensions) {
        self.size = driver_size(&self.shape, dimensions);
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn size(&self) -> Resources {
        self.size
    }

    pub fn charge(&self) -> &Charge {
        &self.charge
    }

    pub fn charge_mut(&mut self) -> &mut Charge {
        &mut self.charge
    }

    /// What must be allocated for the driver itself before it gets an executor, and the part of that which it is
    /// charged for already.
    pub fn lacking(&self) -> (Resources, Resources) {
        let lacking = self.size * (1 - self.charge.staying().min(1));
        (lacking, lacking * self.charge.admitted())
    }

    /// Capacity has been allocated for what it was lacking.
    pub fn admit(&mut self, now: Time) {
        if self.charge.staying() == 0 {
            let restored = self.charge.leaving();
            self.charge.admit(now, Admission { restored, staying: 1 - restored.min(1), leaving: 0 });
        }
    }

    pub fn settle(&mut self, now: Time, contact: Contact) {
        let (kept, held) = match contact {
            Contact::Current | Contact::Stale | Contact::Recovered => (1, 1),
            Contact::Exiting => (0, self.charge.held()),
            Contact::Lost => (0, 0),
        };
        self.charge.follow(now, kept, held);
    }

    pub fn store(&mut self, cx: &mut Context) {
        if self.charge.take_unstored().is_some() {
            cx.record(Record::DriverCharged { app: cx.app, is_admitted: self.charge.admitted() > 0 });
        }
    }
}
