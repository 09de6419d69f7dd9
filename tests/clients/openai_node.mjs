// The Node SDK's agent loop on streamed Responses. The task comes on standard input.
import { json } from "node:stream/consumers";
import OpenAI from "openai";

const [baseURL, model] = process.argv.slice(2);
const { question, tool, results, noHits, mostSteps } = await json(process.stdin);
const search = ({ query }) => results[Object.keys(results).findLast((name) => query.toLowerCase().includes(name))];

const client = new OpenAI({ baseURL });
const input = [{ role: "user", content: question }];
for (let step = 0; step < mostSteps; step++) {
  const stream = client.responses.stream({ model, input, tools: [tool] });
  stream.on("response.output_item.done", ({ item }) => input.push(item));
  stream.on("response.output_text.delta", ({ delta }) => process.stdout.write(delta));
  const calls = (await stream.finalResponse()).output.filter((item) => item.type === "function_call");
  if (!calls.length) break;
  for (const { call_id, parsed_arguments } of calls) {
    input.push({ type: "function_call_output", call_id, output: search(parsed_arguments) ?? noHits });
  }
}
