//! The attribute's options, checked when the test is compiled.

use proc_macro2::TokenStream;
use quote::quote;
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, Expr, ExprLit, Lit, LitStr};

const OPTIONS: &str = "`max_allocs`, `max_bytes`, `max_peak`, `max_leak`, `runs`, `time_limit` or `once`";

/// Statements that set the options on the variable `__heaptally`.
pub(crate) fn parse(args: TokenStream) -> syn::Result<TokenStream> {
    let (mut statements, mut seen) = (TokenStream::new(), Vec::<String>::new());
    let parser = syn::meta::parser(|option| {
        let name = option.path.require_ident()?.clone();
        let text = name.to_string();
        let value = match text.as_str() {
            "once" if option.input.is_empty() || option.input.peek(syn::Token![,]) => quote!(true),
            "once" => return Err(option.error("`once` takes no value")),
            "max_allocs" | "max_bytes" | "max_peak" | "runs" => some(number(&option, &text)?),
            "max_leak" => number(&option, &text)?,
            "time_limit" => some(duration(&option.value()?.parse()?)?),
            _ => return Err(option.error(format!("unknown option `{text}`: expected {OPTIONS}"))),
        };
        if seen.contains(&text) {
            return Err(Error::new(name.span(), format!("`{text}` is given twice")));
        }
        seen.push(text);
        let has = |option: &str| seen.iter().any(|name| name == option);
        if has("once") && (has("runs") || has("time_limit")) {
            return Err(Error::new(
                name.span(),
                "`once` never repeats the test, so it goes with neither `runs` nor `time_limit`",
            ));
        }
        statements.extend(quote!(__heaptally.#name = #value;));
        Ok(())
    });
    parser.parse2(args)?;
    Ok(statements)
}

fn some(value: TokenStream) -> TokenStream {
    quote!(::core::option::Option::Some(#value))
}

/// A size in a string, or any expression of type `u64`.
fn number(option: &ParseNestedMeta<'_>, name: &str) -> syn::Result<TokenStream> {
    match option.value()?.parse()? {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if matches!(name, "max_allocs" | "runs") => {
            Err(Error::new(text.span(), format!("`{name}` is a count: write a number, without quotes")))
        }
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => match text.value().trim().parse::<bytesize::ByteSize>() {
            Ok(bytesize::ByteSize(bytes)) => Ok(quote!(#bytes)),
            Err(_) => Err(Error::new(text.span(), r#"expected a size such as 4096, "64k", "1.5mb" or "1 MiB""#)),
        },
        Expr::Lit(ExprLit { lit: Lit::Int(zero), .. }) if name == "runs" && zero.base10_digits() == "0" => {
            Err(Error::new(zero.span(), "a test runs at least once"))
        }
        value => Ok(quote!(#value)),
    }
}

fn duration(text: &LitStr) -> syn::Result<TokenStream> {
    let Ok(duration) = humantime::parse_duration(&text.value()) else {
        return Err(Error::new(text.span(), r#"expected a time such as "500ms", "10s" or "2min""#));
    };
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#seconds, #nanoseconds)))
}
