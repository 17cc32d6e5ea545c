//! The HTTP API in OpenAPI 3.1, made from the table of operations.

use axum::Json;
use serde_json::{Map, Value, json};

use crate::api::{Field, Gives, Kind, OPERATIONS, Operation, Takes};
use crate::encode::{FORMS, JSON};
use crate::http::WITH_ROWS;

const ABOUT: &str = "A listing or a query answers with rows, in the form that `Accept` asks for, and has the header \
    `Depot-Content: rows`. Anything else answers with an outcome. Rows are streamed: a failure after the first \
    mebibyte breaks the connection, and `/failures/{request}` then gives it. The operator's request headers \
    `Depot-Branch` and `Depot-As` choose a branch and a user.";

fn schema(field: &Field) -> Value {
    let mut schema = match field.kind {
        Kind::Needed | Kind::Text => json!({"type": "string"}),
        Kind::Flag => json!({"type": "boolean"}),
        Kind::Count => json!({"type": "integer", "minimum": 0}),
        Kind::List => json!({"type": "array", "items": {"type": "string"}}),
        Kind::Object => json!({"type": "object"}),
    };
    schema["description"] = field.about.into();
    schema
}

fn parameter(field: &Field, place: &str) -> Value {
    let mut parameter = json!({"name": field.name, "in": place, "required": field.kind == Kind::Needed});
    match field.kind {
        Kind::Object => parameter["content"] = json!({JSON: {"schema": schema(field)}}),
        _ => parameter["schema"] = schema(field),
    }
    parameter
}

fn operation(operation: &Operation) -> Value {
    let is_in_path = |field: &&Field| operation.path.contains(&format!("{{{}}}", field.name));
    let (in_path, others): (Vec<_>, Vec<_>) = operation.fields.iter().partition(is_in_path);
    let in_query = others.iter().filter(|_| !operation.takes_json()).map(|it| parameter(it, "query"));
    let parameters: Vec<_> = in_path.iter().map(|it| parameter(it, "path")).chain(in_query).collect();
    let answer = match operation.gives {
        Gives::File => "File",
        Gives::Feed => "Feed",
        Gives::Result | Gives::Previews => "Result",
    };
    let mut described = json!({
        "operationId": operation.id,
        "summary": operation.about,
        "parameters": parameters,
        "responses": {
            "200": {"$ref": format!("#/components/responses/{answer}")},
            "default": {"$ref": "#/components/responses/Failure"},
        },
    });
    if operation.takes == Takes::Bytes {
        described["requestBody"] = json!({"required": true, "content": {"application/octet-stream": {}}});
    } else if operation.takes_json() {
        let properties: Map<_, _> = others.iter().map(|it| (it.name.to_owned(), schema(it))).collect();
        let required: Vec<_> = others.iter().filter(|it| it.kind == Kind::Needed).map(|it| it.name).collect();
        let object =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        described["requestBody"] = json!({"content": {JSON: {"schema": object}}});
    }
    if operation.takes == Takes::Rows {
        let about = "The JSON on one line, and then an Arrow IPC stream, which the SQL reads as caller.given.rows";
        described["requestBody"]["content"][WITH_ROWS] = json!({"schema": {"description": about}});
    }
    described
}

pub(crate) async fn describe() -> Json<Value> {
    let mut paths = json!({});
    OPERATIONS.iter().for_each(|it| paths[it.path][it.method.as_str().to_lowercase()] = operation(it));
    let (text, texts) = (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
    let rows = json!({"type": "array", "items": {"type": "object"}});
    let outcome = json!({
        "type": "object",
        "required": ["message", "notes", "rows"],
        "properties": {"message": text, "notes": texts, "columns": texts, "rows": {"oneOf": [rows, {"type": "null"}]}, "commit": {"type": "object"}},
    });
    let failure = json!({
        "type": "object",
        "required": ["kind", "message", "causes", "hint"],
        "properties": {"kind": text, "message": text, "causes": texts, "hint": {"type": ["string", "null"]}},
    });
    let mut forms: Map<_, _> = FORMS.iter().map(|(media, _)| ((*media).to_owned(), json!({}))).collect();
    forms[JSON] = json!({"schema": {"oneOf": [rows, outcome]}});
    let failure =
        json!({JSON: {"schema": {"type": "object", "required": ["error"], "properties": {"error": failure}}}});
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Depot", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "servers": [{"url": "/api/v1"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                "Result": {"description": "Rows, or an outcome", "content": forms},
                "File": {"description": "The file", "content": {"application/octet-stream": {}}},
                "Feed": {"description": "The events rows or arrow, reached, again, end and failure", "content": {crate::feed::MEDIA: {}}},
                "Failure": {"description": "Why it failed", "content": failure},
            },
        },
    }))
}
