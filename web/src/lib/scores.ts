// The scores that evaluations carry beside their loss, in the order in which pages show them.

export const scoreTitles = {
  accuracy: "Accuracy",
  f1: "F1",
  matthews_correlation: "Matthews correlation",
  reward_accuracy: "Reward accuracy",
  reward_margin: "Reward margin",
  rouge1: "ROUGE-1",
  rouge2: "ROUGE-2",
  rougeL: "ROUGE-L",
  bleu4: "BLEU-4",
} as const;

export type Score = keyof typeof scoreTitles;
export const scores = Object.keys(scoreTitles) as Score[];
