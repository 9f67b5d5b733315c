//! Embeds tokens with ONNX Runtime, which `ort` loads with `dlopen`, and keeps each output. `MODEL` names the model's file.

use heaptally::tensor::{self, Storage};
use heaptally_native_examples::{is_fixed, watch};
use ort::session::Session;
use ort::value::{DynValue, Tensor};

heaptally::install!(malloc);

const TOKENS: usize = 64;

fn label(output: &DynValue, name: &str) -> ort::Result<()> {
    let (shape, values) = output.try_extract_tensor::<f32>()?;
    let shape = Vec::from_iter(shape.iter().map(|&len| len as usize));
    tensor::label(&Storage::of_c_data(values.as_ptr(), values.len()).shape(shape), name);
    Ok(())
}

fn embed(session: &mut Session) -> ort::Result<DynValue> {
    let [ids, mask, types] = [2000_i64, 1, 0].map(|value| Tensor::from_array(([1, TOKENS], vec![value; TOKENS])));
    let inputs = ort::inputs!["input_ids" => ids?, "attention_mask" => mask?, "token_type_ids" => types?];
    let mut outputs = session.run(inputs)?; // LEAK
    let embedding = outputs.remove("last_hidden_state").expect("the model's output");
    label(&embedding, "embedding")?;
    Ok(embedding)
}

fn main() -> ort::Result<()> {
    // With its own pool, ONNX Runtime would serve many tensors from one block of `malloc`.
    let without_pool = ort::ep::CPU::default().with_arena_allocator(false).build();
    let model = std::env::var("MODEL").expect("MODEL is the path of all-MiniLM-L6-v2's model.onnx");
    let environment = ort::init().build()?;
    let mut session =
        Session::builder(&environment)?.with_execution_providers([without_pool])?.commit_from_file(model)?;
    let mut kept: Vec<DynValue> = Vec::new();
    watch(|| {
        let embedding = embed(&mut session).expect("the model runs");
        if !is_fixed() {
            kept.push(embedding);
        }
    });
    Ok(())
}
