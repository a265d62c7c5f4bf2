//! The tenant tree as Prometheus gauges.

use apportion_engine::Amounts;
use apportion_engine::status::TenantStatus;
use prometheus::{GaugeVec, IntGauge, Opts, Registry, TextEncoder};

type Pick = fn(&TenantStatus) -> &Amounts;

const GAUGES: [(&str, &str, Pick); 3] = [
    ("apportion_used", "What is charged. The cluster's tenant is \"/\", and memory is in MiB.", |tenant| {
        &tenant.used
    }),
    ("apportion_guaranteed", "The guarantee.", |tenant| &tenant.guaranteed),
    ("apportion_max", "The cap.", |tenant| &tenant.max),
];

/// `None` for a coordinator that does not lead.
pub fn render(tenants: Option<&[TenantStatus]>) -> prometheus::Result<String> {
    let (registry, leader) =
        (Registry::new(), IntGauge::new("apportion_leader", "1 if this coordinator leads.")?);
    leader.set(tenants.is_some().into());
    registry.register(Box::new(leader))?;
    for (name, help, pick) in GAUGES {
        let gauge = GaugeVec::new(Opts::new(name, help), &["tenant", "resource"])?;
        for tenant in tenants.unwrap_or_default() {
            let name = if tenant.name.is_empty() { "/" } else { &tenant.name };
            for (resource, &amount) in &pick(tenant).0 {
                gauge.get_metric_with_label_values(&[name, resource])?.set(amount as f64);
            }
        }
        registry.register(Box::new(gauge))?;
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
