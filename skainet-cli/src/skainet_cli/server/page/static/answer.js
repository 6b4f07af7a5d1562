// Streams one answer from the server into its message and its view.

import * as api from "./api.js";
import { notify } from "./dom.js";
import { speedometer } from "./figures.js";

// Until it is complete, the message says so, since the page may be closed at any moment.
export const emptyAnswer = () => ({ role: "assistant", content: "", reasoning: "", ending: "Stopped" });

export const hasText = (answer) => Boolean(answer.content || answer.reasoning);

// Resolves to whether the answer came to its end.
export async function streamAnswer(request, answer, view, signal) {
  const measure = speedometer();
  try {
    for await (const chunk of api.chat(request, signal)) {
      measure(chunk);
      const { delta, finish_reason: reason } = chunk.choices[0] ?? {};
      const piece = { content: delta?.content ?? "", reasoning: delta?.reasoning_content ?? "" };
      answer.content += piece.content;
      answer.reasoning += piece.reasoning;
      answer.model = chunk.model;
      if (reason) answer.ending = reason === "length" ? "Reached the token limit" : "";
      view.append(piece);
    }
    return true;
  } catch (error) {
    if (!signal.aborted) notify(error.message);
    return false;
  }
}
