//! The user that a session has: nobody, a name with a password, or a certificate.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use opcua_crypto::{SecurityPolicy, create_signature_data, legacy_encrypt_secret};
use opcua_types::{
    ActivateSessionRequest, AnonymousIdentityToken, ByteString, EndpointDescription,
    ExtensionObject, UserNameIdentityToken, UserTokenPolicy, UserTokenType, X509IdentityToken,
};

use super::certificates::{Identity, first_cert};
use super::security::Protection;
use crate::dial;

const PASSWORD_VARIABLE: &str = "BSFG_OPCUA_PASSWORD";

#[derive(clap::Args)]
#[group(id = "login")]
pub struct Options {
    #[arg(long)]
    username: Option<String>,
    #[arg(long, requires = "username")]
    password_file: Option<PathBuf>,
    #[arg(long, requires = "username")]
    expose_password: bool,
    #[arg(long, requires = "user_key_file", conflicts_with = "username")]
    user_cert_file: Option<PathBuf>,
    #[arg(long, requires = "user_cert_file")]
    user_key_file: Option<PathBuf>,
}

impl Options {
    /// On a channel with no security, anyone on the way can read a password, or offer their own
    /// certificate or policy for it.
    pub fn check_unsecured(&self, endpoint: &EndpointDescription, is_pinned: bool) -> Result<()> {
        if self.username.is_none() || self.expose_password {
            return Ok(());
        }
        let (_, policy) = self.token_policy(endpoint, SecurityPolicy::None)?;
        ensure!(
            policy != SecurityPolicy::None,
            "the password would cross the network in plain text; enable security on the server, or set --expose-password = true"
        );
        ensure!(
            is_pinned,
            "the password would be encrypted for a certificate that nobody has checked; name a file for it in --server-cert, or set --expose-password = true"
        );
        Ok(())
    }

    /// `nonce` is the last that the server gave for the session.
    pub fn request(
        &self,
        endpoint: &EndpointDescription,
        protection: Option<&Protection>,
        nonce: &[u8],
    ) -> Result<ActivateSessionRequest> {
        let channel_policy = protection.map_or(SecurityPolicy::None, |it| it.policy);
        let (token, policy) = self.token_policy(endpoint, channel_policy)?;
        let server = first_cert(endpoint.server_certificate.as_ref());
        let sign = |identity: &Identity, policy| {
            let server = server.as_ref().map(|it| it.as_byte_string());
            let nonce = ByteString::from(nonce);
            create_signature_data(&identity.key, policy, &server.unwrap_or_default(), &nonce)
                .map_err(|why| anyhow!("cannot sign the login: {why}"))
        };
        let mut request = ActivateSessionRequest::default();
        if let Some(protection) = protection {
            request.client_signature = sign(&protection.own, channel_policy)?;
        }
        let policy_id = token.policy_id.clone();
        let files = self
            .user_cert_file
            .as_ref()
            .zip(self.user_key_file.as_ref());
        request.user_identity_token = match (&self.username, files) {
            (Some(name), _) => {
                ensure!(
                    server.is_some() || policy == SecurityPolicy::None,
                    "the server wants the password encrypted, and shows no certificate"
                );
                let password = dial::secret(self.password_file.as_ref(), PASSWORD_VARIABLE)?;
                // A server may lock an account that is tried again and again without one.
                let password = password.with_context(|| {
                    format!(
                        "--username needs its password, in --password-file or {PASSWORD_VARIABLE}"
                    )
                })?;
                let sealed = legacy_encrypt_secret(
                    channel_policy,
                    endpoint.security_mode,
                    token,
                    nonce,
                    &server,
                    password.as_bytes(),
                );
                let sealed = sealed.map_err(|why| anyhow!("cannot send the password: {why}"))?;
                ExtensionObject::new(UserNameIdentityToken {
                    policy_id,
                    user_name: name.into(),
                    password: sealed.secret,
                    encryption_algorithm: sealed.encryption_algorithm,
                })
            }
            (_, Some((cert_file, key_file))) => {
                let user = Identity::read(cert_file, key_file).context("--user-cert-file")?;
                request.user_token_signature = sign(&user, policy)?;
                ExtensionObject::new(X509IdentityToken {
                    policy_id,
                    certificate_data: user.cert.as_byte_string(),
                })
            }
            _ => ExtensionObject::new(AnonymousIdentityToken { policy_id }),
        };
        Ok(request)
    }

    /// Of the server's ways to take this kind of user, the best protected.
    fn token_policy<'a>(
        &self,
        endpoint: &'a EndpointDescription,
        channel_policy: SecurityPolicy,
    ) -> Result<(&'a UserTokenPolicy, SecurityPolicy)> {
        let wanted = match (&self.username, &self.user_cert_file) {
            (Some(_), _) => UserTokenType::UserName,
            (_, Some(_)) => UserTokenType::Certificate,
            _ => UserTokenType::Anonymous,
        };
        let offered = || endpoint.user_identity_tokens.iter().flatten();
        let usable = (offered().filter(|it| it.token_type == wanted))
            .map(|it| match it.security_policy_uri.as_ref() {
                "" => (it, channel_policy),
                uri => (it, SecurityPolicy::from_uri(uri)),
            })
            .filter(|(_, policy)| {
                *policy != SecurityPolicy::Unknown || wanted == UserTokenType::Anonymous
            });
        let weakness = |policy: SecurityPolicy| match policy {
            SecurityPolicy::None | SecurityPolicy::Unknown => 2,
            _ => u8::from(policy.is_deprecated()),
        };
        if let Some(best) = usable.min_by_key(|(_, policy)| weakness(*policy)) {
            return Ok(best);
        }
        let ways = offered().filter(|it| it.token_type != wanted);
        let ways = ways.filter_map(|it| match it.token_type {
            UserTokenType::Anonymous => Some("no user"),
            UserTokenType::UserName => Some("--username and --password-file"),
            UserTokenType::Certificate => Some("--user-cert-file and --user-key-file"),
            UserTokenType::IssuedToken => None,
        });
        match ways.unique().join(", or ").as_str() {
            "" => bail!("the server offers no way to log in that this input has"),
            ways => bail!("the server does not take this kind of login; give {ways}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_security_a_password_needs_encryption_for_a_pinned_certificate() {
        let is_sent = |policy: SecurityPolicy, is_pinned, expose_password| {
            let login = Options {
                username: Some("bsfg".into()),
                password_file: None,
                expose_password,
                user_cert_file: None,
                user_key_file: None,
            };
            let endpoint = EndpointDescription {
                user_identity_tokens: Some(vec![UserTokenPolicy {
                    token_type: UserTokenType::UserName,
                    security_policy_uri: policy.to_uri().into(),
                    ..Default::default()
                }]),
                ..Default::default()
            };
            login.check_unsecured(&endpoint, is_pinned).is_ok()
        };
        assert!(is_sent(SecurityPolicy::Basic256Sha256, true, false));
        assert!(!is_sent(SecurityPolicy::Basic256Sha256, false, false));
        assert!(!is_sent(SecurityPolicy::None, true, false));
        assert!(is_sent(SecurityPolicy::None, false, true));
    }
}
