//! Typed identifiers.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($number:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $number);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// One attempt of one application. The coordinator counts these and never reuses one.
    AppId(u64)
}
id! {
    /// An executor within an application. Spark spells these as strings but accepts only integers.
    ExecutorId(u32)
}
id! {
    /// A Spark resource profile. The default one is 0.
    ProfileId(u32)
}
id! {
    /// One run of one task. A driver hands these out in rising order.
    TaskId(u64)
}
id!(JobId(u32));
id!(StageId(u32));
id!(ShuffleId(u32));
id!(RddId(u32));
id! {
    /// A Spark SQL execution, which may span many jobs.
    ExecutionId(u64)
}

impl AppId {
    /// Stands for the warm pools in their containers' names. No application has it.
    pub const WARM: Self = Self(0);
}

impl ExecutorId {
    pub const MAX: Self = Self(u32::MAX);
}

impl ProfileId {
    pub const DEFAULT: Self = Self(0);
}

/// One attempt of a stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct StageAttempt {
    pub stage: StageId,
    #[serde(default)]
    pub attempt: u32,
}

/// The container that holds one executor of a managed application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContainerId {
    pub app: AppId,
    pub executor: ExecutorId,
}

impl ContainerId {
    pub fn warm(number: ExecutorId) -> Self {
        Self { app: AppId::WARM, executor: number }
    }

    /// It was launched for a warm pool, and has this name whether or not an application has been assigned it since.
    pub fn is_warm(self) -> bool {
        self.app == AppId::WARM
    }
}
