//! `apportion token`.

use anyhow::Result;
use apportion_proto::{self as proto, CreateTokenRequest, ListTokensRequest, RevokeTokenRequest};
use clap::{Subcommand, ValueEnum};

use super::{admin, output};

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    /// Runs applications in its tenants, and sees their status
    Driver,
    /// Sees the status of its tenants, or of all if it names none
    Viewer,
    /// Does everything
    Admin,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a token and print it. It cannot be shown again
    Create {
        #[arg(long, value_enum, default_value = "driver")]
        role: Role,
        /// A tenant that it acts for, with those below it. May be repeated
        #[arg(long = "tenant", value_name = "TENANT")]
        tenants: Vec<String>,
        /// Whose token it is. Its applications count towards this user's limits
        #[arg(long)]
        user: String,
        /// Let its applications name their own end user, as for Airflow or Kyuubi
        #[arg(long)]
        gateway: bool,
    },
    /// Show the valid tokens
    List,
    /// End a token, and the applications that use it, at once
    Revoke { id: String },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Create { role, tenants, user, gateway } => {
            let role = match role {
                Role::Driver => proto::Role::Driver,
                Role::Viewer => proto::Role::Viewer,
                Role::Admin => proto::Role::Admin,
            };
            let request = CreateTokenRequest { role: role.into(), tenants, user, gateway };
            let created = admin::call(async |client| client.create_token(request).await)?;
            eprintln!("Made token {}. Keep it now: only its hash is stored.", created.id);
            output::print(created.token)
        }
        Command::List => {
            let tokens = admin::call(async |client| client.list_tokens(ListTokensRequest {}).await)?.tokens;
            let rows = tokens.into_iter().map(|token| {
                let role = crate::prose::word(token.role().as_str_name());
                let tenants =
                    if token.tenants.is_empty() { "(all)".to_owned() } else { token.tenants.join(", ") };
                [token.id, role, token.user, if token.gateway { "yes" } else { "no" }.to_owned(), tenants]
            });
            output::print(output::table(["ID", "ROLE", "USER", "GATEWAY", "TENANTS"], rows))
        }
        Command::Revoke { id } => {
            admin::call(async |client| client.revoke_token(RevokeTokenRequest { id }).await)?;
            output::print("Revoked.")
        }
    }
}
