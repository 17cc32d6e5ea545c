//! Tokens: secrets that stand for a user. The catalog keeps only their hashes, and storage nothing.

use std::time::Duration;

use depot_catalog::{AuditEvent, TokenRow, Txn};
use depot_format::{DatasetId, DatasetName, OPERATOR, Timestamp, check_word};
use ring::digest::{SHA256, digest};
use ring::hmac;

use super::user_named;
use crate::error::Cause;
use crate::{Lake, Result};

const PREFIX: &str = "depot";
const MOST_TOKENS: usize = 100;
const LONGEST_LIFE: Duration = Duration::from_secs(3650 * 86_400);
/// Long enough for a client to read what it has listed.
const FILE_KEY_LIFE: Duration = Duration::from_secs(6 * 3600);

/// What is known of a token once it has been handed out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AccessToken {
    /// What [`Lake::revoke_token`] knows it by. It is no secret.
    pub id: String,
    /// The user that its bearer acts as.
    pub user: String,
    /// The note that it was made with, if any.
    pub label: Option<String>,
    /// When it was made.
    pub created: Timestamp,
    /// The time from which it is refused.
    pub expires: Timestamp,
}

impl From<TokenRow> for AccessToken {
    fn from(TokenRow { id, user, label, created, expires, .. }: TokenRow) -> Self {
        Self { id, user, label, created, expires }
    }
}

fn hash(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

/// Comparing hashes takes no time that says where the texts differ.
fn is_same(given: &str, wanted: &str) -> bool {
    hash(given) == hash(wanted)
}

/// Only the catalog has a token's hash, so nobody else can sign with it.
fn signing_key(token: &TokenRow) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.hash.as_bytes())
}

impl Lake {
    /// Makes a token, and gives the only copy of its secret. The operator may make one for any user.
    pub async fn create_token(&self, user: &str, label: Option<&str>, life: Duration) -> Result<(AccessToken, String)> {
        self.shared.check_writable()?;
        let user = DatasetName::user_part(user)?;
        if user != self.user() {
            self.require_operator("make a token for another user")?;
        }
        label.map(|label| check_word("label", label)).transpose()?;
        if life.is_zero() || life > LONGEST_LIFE {
            return Err(Cause::Refused("a token lasts for more than 0s, and at most 3650d".into()).into());
        }
        let (mut txn, state) = self.shared.catalog.lock().await?;
        if user != OPERATOR {
            user_named(&mut txn, &user).await?;
        }
        let now = self.now();
        if txn.access_tokens(Some(&user)).await?.iter().filter(|it| now < it.expires).count() >= MOST_TOKENS {
            return Err(Cause::Refused(format!("{user} has {MOST_TOKENS} tokens already; revoke one")).into());
        }
        let random = || format!("{:016x}", self.shared.environment.random());
        let id = random();
        let secret = format!("{PREFIX}_{id}_{}", [(); 4].map(|()| random()).concat());
        let (label, expires) = (label.map(str::to_owned), now.plus(life));
        let token = TokenRow { id, user, label, created: now, expires, hash: hash(&secret) };
        txn.add_access_token(&token)?;
        self.finish_with_token(txn, state.settings.audits().then_some("made"), &token).await?;
        Ok((token.into(), secret))
    }

    /// Ends one of the user's tokens at once. The operator may end any.
    pub async fn revoke_token(&self, id: &str) -> Result<AccessToken> {
        self.shared.check_writable()?;
        check_word("token id", id)?;
        let (mut txn, state) = self.shared.catalog.lock().await?;
        let found = txn.access_token(id).await?.filter(|it| self.is_operator() || it.user == self.user());
        // A whole token may have been given by mistake, and must not be repeated.
        let token = found.ok_or_else(|| Cause::NoToken(id.chars().take(16).collect()))?;
        txn.remove_access_token(id);
        self.finish_with_token(txn, state.settings.audits().then_some("revoked"), &token).await?;
        Ok(token.into())
    }

    async fn finish_with_token(&self, mut txn: Txn, audited: Option<&str>, token: &TokenRow) -> Result<()> {
        if let Some(verb) = audited {
            let event =
                AuditEvent::new(self.now(), self.user(), "token", format!("{verb} {} of {}", token.id, token.user));
            txn.add_event(&event, self.shared.environment.random())?;
        }
        Ok(txn.commit().await?)
    }

    /// The user's tokens that have not expired, or for the operator everyone's, oldest first.
    pub async fn tokens(&self) -> Result<Vec<AccessToken>> {
        let (user, now) = ((!self.is_operator()).then(|| self.user()), self.now());
        let mut tokens = self.shared.catalog.read().await?.access_tokens(user).await?;
        tokens.sort_by_key(|token| token.created);
        Ok(tokens.into_iter().filter(|token| now < token.expires).map(Into::into).collect())
    }

    /// Whether the lake has a user or a token, and so is not for whoever can reach it.
    #[doc(hidden)]
    pub async fn has_accounts(&self) -> Result<bool> {
        Ok(self.shared.catalog.read().await?.has_owners_or_tokens().await?)
    }

    async fn live_token(&self, id: Option<&str>) -> Result<TokenRow> {
        let id =
            id.filter(|id| id.len() == 16 && id.bytes().all(|it| it.is_ascii_hexdigit())).ok_or(Cause::BadToken)?;
        let found = self.shared.catalog.read().await?.access_token(id).await?;
        Ok(found.filter(|token| self.now() < token.expires).ok_or(Cause::BadToken)?)
    }

    async fn token_with(&self, secret: &str) -> Result<TokenRow> {
        let token = self.live_token(secret.split('_').nth(1)).await?;
        if is_same(&hash(secret), &token.hash) { Ok(token) } else { Err(Cause::BadToken.into()) }
    }

    /// The same handle as the user whom a token stands for.
    pub async fn authenticate(&self, secret: &str) -> Result<Lake> {
        Ok(self.acting_as(&self.token_with(secret).await?.user))
    }

    /// A lesser secret, which opens the files of one dataset for some hours, and ends with the token.
    #[doc(hidden)]
    pub async fn file_key(&self, secret: &str, dataset: DatasetId) -> Result<String> {
        let token = self.token_with(secret).await?;
        if token.user != OPERATOR && token.user != self.user() {
            return Err(Cause::BadToken.into());
        }
        // The operator may be acting as another user.
        let acting = if token.user == self.user() { String::new() } else { hex::encode(self.user()) };
        let claim = format!("{}.{dataset}.{}.{acting}", token.id, self.now().plus(FILE_KEY_LIFE).0);
        Ok(format!("{claim}.{}", hex::encode(hmac::sign(&signing_key(&token), claim.as_bytes()))))
    }

    /// The same handle as the user of a [file key](Lake::file_key), and the dataset that it is for.
    #[doc(hidden)]
    pub async fn authenticate_file_key(&self, key: &str) -> Result<(Lake, DatasetId)> {
        let (claim, signature) = key.rsplit_once('.').ok_or(Cause::BadToken)?;
        let mut parts = claim.split('.');
        let token = self.live_token(parts.next()).await?;
        let signature = hex::decode(signature).unwrap_or_default();
        hmac::verify(&signing_key(&token), claim.as_bytes(), &signature).map_err(|_| Cause::BadToken)?;
        let mut number = || parts.next().and_then(|it| it.parse::<i64>().ok()).ok_or(Cause::BadToken);
        let (dataset, expires) = (DatasetId(number()?), Timestamp(number()?));
        let acting = parts.next().and_then(|it| String::from_utf8(hex::decode(it).ok()?).ok());
        match acting.filter(|_| self.now() < expires) {
            Some(user) => Ok((self.acting_as(if user.is_empty() { &token.user } else { &user }), dataset)),
            None => Err(Cause::BadToken.into()),
        }
    }
}
