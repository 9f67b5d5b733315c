//! The `#[heaptally::test]` attribute. Use it through the `heaptally` crate.

#![forbid(unsafe_code)]

mod options;

use proc_macro2::TokenStream;
use quote::quote;
use syn::spanned::Spanned;
use syn::{Attribute, Error, ItemFn, Meta, ReturnType, Type};

/// A test that also fails if it leaks, or exceeds its budget.
///
/// The body runs in a child process, so the check sees every thread that it
/// starts and no other test. If it leaves blocks behind it is repeated, and a
/// leak is what keeps growing. The test's crate needs `heaptally::install!()`.
///
/// | Option | Meaning |
/// |---|---|
/// | `max_allocs = 3` | Allocations in one run |
/// | `max_bytes = "64k"` | Bytes allocated in one run |
/// | `max_peak = "1 MiB"` | The most bytes live at once, above the start of the run |
/// | `max_leak = 100` | Bytes that each run may leak |
/// | `runs = 50` | Run at least this often: for a rare leak, or a large cache |
/// | `time_limit = "2min"` | When to stop repeating; 30 s by default |
/// | `once` | Never repeat. All that is left is a leak, and budgets include set-up |
///
/// ```text
/// #[heaptally::test(max_allocs = 1, max_peak = "1 KiB")]
/// fn greeting_is_frugal() {
///     assert_eq!(["a", "b"].concat(), "ab");
/// }
/// ```
#[proc_macro_attribute]
pub fn test(args: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(item).and_then(|function| expand(args.into(), function)).unwrap_or_else(Error::into_compile_error).into()
}

fn last_name(attribute: &Attribute) -> String {
    attribute.path().segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}

/// The language's own `#[test]`, by any of its paths.
fn is_plain_test(attribute: &Attribute) -> bool {
    let segments = &attribute.path().segments;
    last_name(attribute) == "test" && (segments.len() == 1 || segments[0].ident == "core" || segments[0].ident == "std")
}

/// An attribute that makes tests out of a function, such as `tokio::test` or `rstest`.
fn makes_tests(attribute: &Attribute) -> bool {
    let is_ours = attribute.path().segments.first().is_some_and(|segment| segment.ident == "heaptally");
    !is_ours && !is_plain_test(attribute) && matches!(last_name(attribute).as_str(), "test" | "rstest" | "test_case")
}

fn expand(args: TokenStream, function: ItemFn) -> syn::Result<TokenStream> {
    let options = options::parse(args.clone())?;
    let ItemFn { attrs, vis, sig, block, .. } = function;
    // If another attribute makes tests out of this function, move ours after it. Ours is then expanded again, on
    // each plain function that the other one makes.
    if attrs.iter().any(makes_tests) {
        return Ok(quote!(#(#attrs)* #[::heaptally::test(#args)] #vis #sig #block));
    }
    if let Some(token) = sig.asyncness {
        return Err(Error::new(token.span, "an async test also needs a runtime's attribute, such as `#[tokio::test]`"));
    }
    if !sig.inputs.is_empty() || !sig.generics.params.is_empty() {
        return Err(Error::new(
            sig.span(),
            "a test takes no arguments, unless an attribute such as `#[rstest]` gives them",
        ));
    }

    let (name, output) = (&sig.ident, &sig.output);
    let text = name.to_string();
    let test = (!attrs.iter().any(is_plain_test)).then(|| quote!(#[::core::prelude::v1::test]));
    let should_panic = attrs.iter().find(|attribute| attribute.path().is_ident("should_panic"));
    let passes_on_any_panic = should_panic.is_some_and(|attribute| matches!(attribute.meta, Meta::Path(_)));
    // The body's error stays in the child, so a test with a result returns only whether it passed.
    let (returns, end) = match output {
        ReturnType::Type(..) if should_panic.is_none() => (quote!(-> ::heaptally::__private::ExitCode), quote!()),
        _ => (quote!(), quote!(;)),
    };
    let result = match output {
        ReturnType::Type(_, result) if matches!(**result, Type::ImplTrait(_)) => quote!(_),
        ReturnType::Type(_, result) => quote!(#result),
        ReturnType::Default => quote!(()),
    };
    Ok(quote! {
        #test
        #(#attrs)*
        #vis fn #name() #returns {
            let mut __heaptally = <::heaptally::__private::LeakTest as ::core::default::Default>::default();
            __heaptally.module = ::core::module_path!();
            __heaptally.function = #text;
            __heaptally.passes_on_any_panic = #passes_on_any_panic;
            #options
            ::heaptally::__private::run_leak_test::<#result>(&__heaptally, || #block) #end
        }
    })
}
